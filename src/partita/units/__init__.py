"""Exponential families that see their summed input, and never a weight matrix."""
