"""Questions put to a fitted model: which columns drive it, and how."""
