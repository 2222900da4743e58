"""Compares the automatic model with other tools, each with its defaults, on tables with fixed folds."""
