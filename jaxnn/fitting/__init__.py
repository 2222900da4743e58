"""Checks the settings, plans the lanes, runs them, chooses among them, and assesses the result."""
