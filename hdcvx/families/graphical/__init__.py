"""The graphical lasso, neighbourhood selection and the Ising model."""
