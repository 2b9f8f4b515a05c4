"""Data files and their formats."""
