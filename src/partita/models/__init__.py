"""Energy models: parameters, energies, gradients and moves."""
