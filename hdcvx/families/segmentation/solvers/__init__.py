"""Exact searches over the partitions of a series."""
