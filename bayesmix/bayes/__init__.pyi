from .beta_pymc import beta_rows as beta_rows
from .gaussian_pymc import gaussian_rows as gaussian_rows
from .pymc_model import components as components
