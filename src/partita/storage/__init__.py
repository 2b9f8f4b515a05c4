"""The model file, and other tools' weights."""
