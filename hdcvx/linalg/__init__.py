"""Factorizations and proximal kernels that several solvers share."""
