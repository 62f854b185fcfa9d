"""The main job, for an installed copy and its declared dependencies alone: `installed_job.py BACKEND`."""

import csv
import importlib.metadata
import random
import sys
import tempfile
from pathlib import Path

import torch

import fastframe as ff

ROWS = 2000


def write_table(path):
    """The class is the sign of x."""
    draw = random.Random(0).gauss
    with open(path, "w", newline="", encoding="utf-8") as file:
        rows = ([row, x := draw(0, 1), "up" if x > 0 else "down"] for row in range(ROWS))
        csv.writer(file).writerows([["row", "x", "way"], *rows])


def train_and_score(path):
    train, test = ff.Dataset(path, ff.Numeric(["x"], scale="standard"), label="way").split(0.8, 0.2)
    torch.manual_seed(0)
    model = torch.nn.Linear(1, 2)
    optimizer = torch.optim.SGD(model.parameters(), lr=1)
    for x, y in ff.Loader(train, batch_size=32, shuffle=True):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(model(x), y).backward()
        optimizer.step()
    x, y = test[:]
    return (model(x).argmax(1) == y).float().mean().item()


def shuffled_rows(dataset):
    return torch.cat(list(ff.Loader(dataset, batch_size=64, shuffle=True, seed=0))).tolist()


def main(backend):
    package = Path(ff.__file__).resolve().parent
    assert package != Path(__file__).resolve().parent.parent / "fastframe", "this is the checkout"
    assert (package / "py.typed").exists() and (package / "kernels" / "_native.pyi").exists()
    assert ff.backend() == backend
    # Windows cannot remove the cache's file while it is mapped.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        write_table(path := Path(folder, "table.csv"))
        assert train_and_score(path) > 0.95
        for dataset in ff.Dataset(path, "row", cache=Path(folder, "cache")), ff.Stream(path, "row"):
            rows = shuffled_rows(dataset)
            assert rows != sorted(rows) == list(range(ROWS))
        (command,) = importlib.metadata.distribution("fastframe").entry_points
        assert command.load()(["inspect", str(path)]) == 0


if __name__ == "__main__":
    main(*sys.argv[1:])
