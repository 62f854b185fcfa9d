"""The `fastframe` command."""
