"""A column of each kind, from its cells to the inputs of a network."""
