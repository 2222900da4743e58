"""Plans the lanes, runs them, and chooses among them."""
