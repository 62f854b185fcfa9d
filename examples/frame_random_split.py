"""A float64 frame with a `classes` column, through `random_split` and a DataLoader with a worker."""

import numpy as np
import pandas as pd
import torch
from torch.utils.data import DataLoader, random_split

import fastframe as ff


def main() -> None:
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(100, 3)), columns=["a", "b", "c"])
    frame["classes"] = (frame["a"] > 0).astype("float64")

    # ff.Label turns 0.0 and 1.0 into the int64 ids that a classification loss needs.
    dataset = ff.Dataset(frame, label=ff.Label("classes"))
    train, test = random_split(dataset, [80, 20])

    seen = 0
    for x, y in DataLoader(train, batch_size=32, shuffle=True, num_workers=1):
        print(x.dtype, list(x.shape), y.dtype, list(y.shape))
        assert torch.equal(y, (x[:, 0] > 0).long())
        seen += len(y)
    print(f"{seen} rows for training, {len(test)} for testing")

    for index in (7, np.int64(7), torch.tensor(7)):
        x, y = dataset[index]
        print(f"dataset[{index!r}] is {x}, {y}")
        assert torch.equal(x, torch.tensor(frame.iloc[7, :3].tolist()))


if __name__ == "__main__":
    main()
