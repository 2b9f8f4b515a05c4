"""The restricted Boltzmann machine, on any units."""
