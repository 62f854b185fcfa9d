"""Which rows go where, as pure functions of integers: the seed, the epoch, the position and the rank.

Saved states rely on these orders, so they use no library's random numbers and must never change.
"""
