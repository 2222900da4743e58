"""Trains networks in batches: programs, the loop, stopping rules, tiles, workers and solvers."""
