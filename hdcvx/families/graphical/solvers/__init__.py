"""Solvers for the graphical lasso and node-wise regressions."""
