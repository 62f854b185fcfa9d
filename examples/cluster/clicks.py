"""What the cluster examples share: some Parquet files, their fields and a model."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
from torch import nn

import fastframe as ff

ROWS, FILES = 20_000, 8
FIELDS = [ff.Numeric("views", fill="mean", scale="standard"), ff.Categorical("site", one_hot=True)]


def write_files(folder: Path) -> None:
    """Made-up impressions, sorted by their label as logs often are, so that training needs the shuffle."""
    random = np.random.default_rng(0)
    views, sites = random.normal(50, 10, ROWS), random.integers(0, 10, ROWS)
    clicked = (views - 50) / 2 + 2 * (sites - 4.5) > random.logistic(size=ROWS)
    table = pa.table({"views": views, "site": np.char.add("site-", sites.astype(str)), "clicked": clicked})
    table, size = table.sort_by("clicked"), ROWS // FILES
    for at in range(FILES):
        pq.write_table(table.slice(at * size, size), folder / f"part-{at}.parquet", row_group_size=500)


def new_model(schema: ff.Schema) -> nn.Module:
    return nn.Linear(1 + schema.cardinality("site"), 1)


def take_step(model: nn.Module, optimizer: torch.optim.Optimizer, x: torch.Tensor, y: torch.Tensor) -> int:
    """Learns from a batch, and returns how many of its rows the model had right."""
    logits = model(x).squeeze(1)
    optimizer.zero_grad()
    nn.functional.binary_cross_entropy_with_logits(logits, y.float()).backward()
    optimizer.step()
    return int(((logits > 0) == y).sum())


def report(epoch: int, rows: int, right: int) -> None:
    """Sums over the ranks, which must have seen each row once."""
    totals = torch.tensor(
        [rows, right], device="cuda" if torch.distributed.get_backend() == "nccl" else "cpu"
    )
    torch.distributed.all_reduce(totals)
    rows, right = totals.tolist()
    assert rows == ROWS and right > 0.8 * rows
    if torch.distributed.get_rank() == 0:
        print(f"epoch {epoch}: {rows} rows, accuracy {right / rows:.3f}")
