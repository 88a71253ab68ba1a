"""Components of independent categorical columns: latent classes."""
