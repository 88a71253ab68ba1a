"""Beta-binomial components, for methylated reads out of all reads."""
