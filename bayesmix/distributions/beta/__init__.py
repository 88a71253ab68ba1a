"""Beta components, for proportions such as methylation."""
