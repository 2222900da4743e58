"""Frames, formulas and folds, and cells as numbers or levels."""
