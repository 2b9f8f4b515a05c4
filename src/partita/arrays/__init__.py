"""Arrays, random streams and hot primitives: the only code that knows the device."""
