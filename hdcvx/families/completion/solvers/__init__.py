"""Solvers for matrix completion."""
