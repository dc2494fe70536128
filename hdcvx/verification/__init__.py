"""Checking other solvers' answers against a certified bound, and explaining their misses."""
