"""What any program needs, and no user calls."""
