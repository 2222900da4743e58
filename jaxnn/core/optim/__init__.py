"""Optimizers and their stopping rules."""
