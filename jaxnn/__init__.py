"""Neural networks for tables, in JAX."""
