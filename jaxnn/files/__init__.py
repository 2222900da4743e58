"""Bytes to typed tables, and back."""
