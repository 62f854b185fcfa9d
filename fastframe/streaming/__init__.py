"""A source as a sequence of small stores, each built while the one before it is in use."""
