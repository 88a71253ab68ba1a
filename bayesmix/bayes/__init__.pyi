from .likelihoods import beta_rows as beta_rows
from .likelihoods import gaussian_rows as gaussian_rows
from .pymc_model import components as components
