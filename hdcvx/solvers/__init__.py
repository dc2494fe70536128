"""The solvers for any convex model. Each returns a point for the certificate to check."""
