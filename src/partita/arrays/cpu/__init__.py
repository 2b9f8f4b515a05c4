"""Vector code for the CPU: the compiler, elementwise functions and noise."""
