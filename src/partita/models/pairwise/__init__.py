"""The fully visible Boltzmann machine, or Ising model."""
