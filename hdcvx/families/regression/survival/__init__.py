"""The Cox model."""
