"""Trained networks, their weighted average, and their out-of-fold predictions."""
