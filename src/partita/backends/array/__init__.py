"""Array code, which serves every unit and engine."""
