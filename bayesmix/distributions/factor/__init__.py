"""Factor analysers: covariances of low rank plus a diagonal (Ghahramani and Hinton 1996)."""
