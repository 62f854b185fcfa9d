"""Samplers, the loader, and the prefetch between them."""
