"""From columns to the store, and from the store to a batch.

A *field* is what the user writes. Against a source it settles into a *form*, which knows its dtype and
shape, holds whatever is fitted, and is what a schema saves.
"""
