"""Tables to states and back: column types, labels and groups."""
