"""A user's own energy, as a PyTorch module or a function of tensors."""
