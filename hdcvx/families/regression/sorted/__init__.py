"""SLOPE."""
