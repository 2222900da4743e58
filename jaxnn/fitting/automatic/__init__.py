"""The automatic model: what it can try, in which order, and how the results are blended."""
