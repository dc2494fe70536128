"""The latent-variable graphical lasso: a sparse matrix minus a low-rank one."""
