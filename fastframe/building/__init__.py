"""A source, read a piece at a time, becomes a fitted encoding and a store."""
