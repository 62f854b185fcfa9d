"""Trains a small model from a generated CSV, and times the loader beside the usual pandas `Dataset`."""

import tempfile
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

import fastframe as ff

ROWS, FEATURES, BATCH_SIZE = 200_000, 20, 1024


def write_readings(path: Path) -> None:
    random = np.random.default_rng(0)
    values = random.normal(size=(ROWS, FEATURES))
    frame = pd.DataFrame((50 + 10 * values).round(2)).add_prefix("sensor_")
    frame["state"] = np.where(values[:, 0] + values[:, 1] * values[:, 2] > 0, "worn", "sound")
    frame.to_csv(path, index=False)


class PandasDataset(Dataset):
    """What one would write by hand."""

    def __init__(self, path: Path) -> None:
        frame = pd.read_csv(path)
        self.features = frame.drop(columns="state").astype("float32")
        self.labels = frame["state"].astype("category").cat.codes.astype("int64")

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, row: int) -> tuple[torch.Tensor, int]:
        return torch.tensor(self.features.iloc[row].to_numpy()), self.labels.iloc[row]


def rows_per_second(batches: Iterable) -> float:
    start = time.perf_counter()
    return sum(len(y) for _, y in batches) / (time.perf_counter() - start)


with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, "readings.csv")
    write_readings(path)
    readings = ff.Dataset(path, ff.Numeric(..., scale="standard"), label="state")
    by_hand = PandasDataset(path)

print(f"backend: {ff.backend()}\n{readings}\n")
train, test = readings.split(0.8, 0.2)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(FEATURES, 64), nn.ReLU(), nn.Linear(64, 2))
optimizer = torch.optim.Adam(model.parameters(), 0.01)
loader = ff.Loader(train, BATCH_SIZE, shuffle=True)
for epoch in range(3):
    for x, y in loader:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    x, y = test[:]
    accuracy = (model(x).argmax(1) == y).float().mean()
    print(f"epoch {epoch}: test accuracy {accuracy:.3f}")
assert accuracy > 0.9

ours = rows_per_second(ff.Loader(readings, BATCH_SIZE, shuffle=True))
usual = rows_per_second(islice(DataLoader(by_hand, BATCH_SIZE, shuffle=True), 20))
print(f"\nff.Loader:      {ours:>12,.0f} rows/s")
print(f"pandas Dataset: {usual:>12,.0f} rows/s")
print(f"fastframe is {ours / usual:,.0f} times as fast")
