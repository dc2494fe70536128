"""Working with cvxpy's objects: expressions, constraints, and calls to its solvers."""
