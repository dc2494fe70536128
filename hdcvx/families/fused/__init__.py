"""The fused lasso and trend filtering."""
