"""Conformal prediction intervals, and what confidence bands are made of."""
