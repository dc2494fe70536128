"""The lasso and its relatives: a loss of a linear predictor plus a penalty."""
