"""JSON Lines files, a block at a time."""
