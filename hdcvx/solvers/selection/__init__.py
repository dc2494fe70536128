"""What a penalty selects in any composed model: its null fit, degrees of freedom and refit."""
