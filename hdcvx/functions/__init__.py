"""Convex functions of a flat vector: what losses, penalties and cvxpy atoms decompose into."""
