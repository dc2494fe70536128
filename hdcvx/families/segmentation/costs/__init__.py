"""Segment costs: the public protocol, and the data terms that bind a cost to a series."""
