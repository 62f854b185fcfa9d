"""A DLRM-style click model, with its embeddings sized from the schema."""

import numpy as np
import pyarrow as pa
import torch
from torch import nn

import fastframe as ff

COUNTS = ["views", "visits", "basket"]
IDS = ["site", "device", "advert"]


def make_clicks(rows: int = 20_000) -> pa.Table:
    """Made-up impressions. Whether one is clicked depends on its site, its advert and the user's views."""
    random = np.random.default_rng(0)
    counts = {name: random.geometric(0.05, rows) for name in COUNTS}
    ids = {name: random.zipf(1.5, rows) % 500 for name in IDS}
    appeal = random.normal(size=500)
    chance = 2 * appeal[ids["site"]] + 2 * appeal[::-1][ids["advert"]] + np.log(counts["views"]) - 2
    return pa.table(
        {
            **{name: pa.array(values, mask=random.random(rows) < 0.1) for name, values in counts.items()},
            **{name: np.char.add(f"{name}-", values.astype(str)) for name, values in ids.items()},
            "user": random.integers(0, 10**12, 2000)[random.integers(0, 2000, rows)],
            "clicked": chance > random.logistic(size=rows),
        }
    )


class ClickModel(nn.Module):
    def __init__(self, cardinalities: list[int], width: int = 8) -> None:
        super().__init__()
        self.bottom = nn.Sequential(nn.Linear(len(COUNTS), width), nn.ReLU())
        self.tables = nn.ModuleList(nn.Embedding(size, width) for size in cardinalities)
        self.pairs = torch.triu_indices(len(cardinalities) + 1, len(cardinalities) + 1, offset=1)
        self.top = nn.Sequential(nn.Linear(width + self.pairs.shape[1], 32), nn.ReLU(), nn.Linear(32, 1))
        for table in self.tables:
            nn.init.normal_(table.weight, std=0.05)

    def forward(self, counts: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
        dense = self.bottom(counts)
        vectors = torch.stack([dense, *(table(ids[:, at]) for at, table in enumerate(self.tables))], dim=1)
        products = (vectors @ vectors.mT)[:, self.pairs[0], self.pairs[1]]
        return self.top(torch.cat([dense, products], dim=1)).squeeze(1)


def main() -> None:
    torch.manual_seed(0)
    fields = {
        "counts": ff.Numeric(COUNTS, fill=0, scale="log1p"),
        # Rare values share id 0, which so gets trained for the values that only turn up later.
        "ids": [ff.Categorical(IDS, min_count=3), ff.Categorical("user", buckets=64)],
    }
    train, test = ff.Dataset(make_clicks(), fields, label=ff.Numeric("clicked")).split(0.9, 0.1)
    cardinalities = train.schema.cardinality([*IDS, "user"])
    print(f"embedding rows: {cardinalities}")

    model = ClickModel(cardinalities)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    loader = ff.Loader(train, batch_size=512, shuffle=True)
    for _ in range(2):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.binary_cross_entropy_with_logits(model(**x), y).backward()
            optimizer.step()
    x, y = test[:]
    accuracy = ((model(**x) > 0) == y).float().mean()
    print(f"test accuracy: {accuracy:.2f}, against {max(y.mean(), 1 - y.mean()):.2f} for the commoner class")


if __name__ == "__main__":
    main()
