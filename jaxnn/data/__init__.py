"""Tables in, arrays out: files, formulas, the learned encoding and folds. Nothing here imports JAX."""
