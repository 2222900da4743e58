"""Pictures of results that are already computed. Each function takes `ax=` and returns matplotlib's Axes or Figure."""
