"""What the joint and latent models share: coefficients that are a stack of p × p matrices."""
