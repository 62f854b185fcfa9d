"""Rows packed for random access, and the gather that turns them into batches."""
