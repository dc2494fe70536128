"""Solvers for a loss of a linear predictor plus a penalty."""
