"""Choosing λ, written once for all families on their `Tuning` hooks."""
