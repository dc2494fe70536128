"""Compiled loops of the fused lasso."""
