"""Regressions with several responses or classes, whose coefficients are a matrix."""
