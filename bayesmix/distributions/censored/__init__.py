"""Gaussian components whose values are recorded only up to a limit."""
