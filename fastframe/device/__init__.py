"""Getting batches onto an accelerator, or keeping the data there."""
