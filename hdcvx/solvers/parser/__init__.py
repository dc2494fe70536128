"""From cvxpy expressions to the terms of a composite problem."""
