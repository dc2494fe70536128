"""Solving through cvxpy: rescale, solve, polish."""
