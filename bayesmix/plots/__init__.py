"""Plots. Each returns its Axes or Figure, takes ``ax=`` if it has one panel, and never shows."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
