"""Object stores and web servers, through `pyarrow.fs` and fsspec."""
