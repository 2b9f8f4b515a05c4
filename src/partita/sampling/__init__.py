"""Tempering, equilibrium draws and their diagnostics."""
