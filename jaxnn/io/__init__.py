"""Reads files into tables of numbers, dates and text, and writes tables to files."""
