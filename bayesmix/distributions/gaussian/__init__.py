"""Gaussian components in the 14 covariance families."""
