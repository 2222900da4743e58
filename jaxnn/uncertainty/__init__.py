"""Conformal prediction, a linear model's covariance, and the binned residuals behind confidence bands."""
