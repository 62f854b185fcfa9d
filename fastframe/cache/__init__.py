"""Stores of large files, kept on disk and mapped, so that they open at once and processes share them."""
