"""Student t components: Gaussians in which each row has a latent scale (Peel and McLachlan 2000)."""
