"""Reads CSV, Excel and Parquet files into typed tables, and writes them."""
