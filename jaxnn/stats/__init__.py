"""General statistics in NumPy: moments, outliers, binning, sampling and significance."""
