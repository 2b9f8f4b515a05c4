"""The partition function: exact, annealed, and checked against certain bounds."""
