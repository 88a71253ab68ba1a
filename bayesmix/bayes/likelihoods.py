"""The built-in distributions' likelihoods, under the names by which users' PyMC models call them."""

from bayesmix.distributions.beta.pymc import beta_rows
from bayesmix.distributions.gaussian.pymc import gaussian_rows

__all__ = ["beta_rows", "gaussian_rows"]
