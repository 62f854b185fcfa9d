"""From CSV, Parquet or a DataFrame to PyTorch batches. Only the names here are public."""

from fastframe.convert import as_tensor
from fastframe.dataset import Dataset
from fastframe.errors import DataError
from fastframe.fields.schema import Schema
from fastframe.fields.specs import Categorical, Label, Mask, Numeric, Sequence
from fastframe.kernels import backend
from fastframe.loading.loader import Loader
from fastframe.loading.samplers import BatchSampler, LengthSampler
from fastframe.ragged import Ragged
from fastframe.stream import Stream
from fastframe.version import __version__

__all__ = [
    "BatchSampler",
    "Categorical",
    "DataError",
    "Dataset",
    "Label",
    "LengthSampler",
    "Loader",
    "Mask",
    "Numeric",
    "Ragged",
    "Schema",
    "Sequence",
    "Stream",
    "__version__",
    "as_tensor",
    "backend",
]
