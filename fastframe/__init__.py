"""From CSV, Parquet or a DataFrame to PyTorch batches."""

from fastframe.errors import DataError

__all__ = ["DataError"]
