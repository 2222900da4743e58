"""The kinds of model, one in each file."""
