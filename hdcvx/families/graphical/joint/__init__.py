"""The joint graphical lasso: one precision matrix for each group."""
