"""One training loop, with its negative phases, optimisers, monitoring and tuning."""
