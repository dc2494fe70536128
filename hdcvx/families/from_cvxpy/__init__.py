"""Models that the user wrote in cvxpy."""
