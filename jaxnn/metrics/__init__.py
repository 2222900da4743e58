"""Scores of predictions, their cross-validated estimates, and diagnostic curves."""
