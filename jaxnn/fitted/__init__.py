"""The record that a fit leaves, and its summary."""
