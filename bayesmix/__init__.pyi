from .components.gaussian.prior import Prior as Prior
from .estimators.gaussian import GaussianMixture as GaussianMixture
from .estimators.hierarchy import ModelHierarchy as ModelHierarchy
