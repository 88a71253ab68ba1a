"""The distributions that a mixture is made of."""
