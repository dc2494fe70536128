"""Solvers for the fused lasso and trend filtering."""
