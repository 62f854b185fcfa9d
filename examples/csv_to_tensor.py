"""A numeric CSV with a header and some gaps becomes one tensor, from a path, pandas or Dask."""

import tempfile
from math import nan
from pathlib import Path

import dask.dataframe as dd
import pandas as pd
import torch

import fastframe as ff


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "readings.csv")
        path.write_text("height,weight,age\n1.75,70,31\n1.5,,45\n,82.5,28\n")
        tensors = {
            "path": ff.as_tensor(path),
            # A frame keeps its own type, float64, unless you ask for another.
            "pandas": ff.as_tensor(pd.read_csv(path), dtype=torch.float32),
            "Dask": ff.as_tensor(dd.read_csv(path), dtype=torch.float32),
        }

    expected = torch.tensor([[1.75, 70, 31], [1.5, nan, 45], [nan, 82.5, 28]])
    for name, tensor in tensors.items():
        print(f"From {name}:\n{tensor}")
        torch.testing.assert_close(tensor, expected, equal_nan=True)


if __name__ == "__main__":
    main()
