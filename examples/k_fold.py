"""Cross-validation with a scaled target. The table is stored once, and each fold has its own statistics."""

import numpy as np
import torch
from torch import nn

import fastframe as ff

FOLDS = 5


def make_houses(rows: int = 1000) -> dict[str, np.ndarray]:
    """Made-up sales, whose prices have a noise of 15,000."""
    random = np.random.default_rng(0)
    area, built = random.uniform(30, 200, rows), random.integers(1900, 2020, rows)
    district = random.choice(["harbour", "hill", "centre"], rows)
    price = 2500 * area + 400 * (built - 1900) + 60_000 * (district == "centre")
    return {
        "area": area,
        "built": np.where(random.random(rows) < 0.05, np.nan, built),
        "district": district,
        "price": price + random.normal(0, 15_000, rows),
    }


def fold_error(train: ff.Dataset, valid: ff.Dataset) -> float:
    x_valid, y_valid = valid[:]
    model = nn.Linear(x_valid.shape[1], 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    loader = ff.Loader(train, batch_size=64, shuffle=True)
    for _ in range(8):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.mse_loss(model(x).squeeze(1), y).backward()
            optimizer.step()
    predicted = train.schema.decode("price", model(x_valid).squeeze(1).detach())
    return (predicted - train.schema.decode("price", y_valid)).square().mean().sqrt().item()


def main() -> None:
    torch.manual_seed(0)
    houses = ff.Dataset(
        make_houses(),
        [ff.Numeric(..., fill="median", scale="standard"), ff.Categorical("district", one_hot=True)],
        label=ff.Numeric("price", scale="standard"),
    )
    fold_of_row = torch.randperm(len(houses)) % FOLDS
    errors = [fold_error(*houses.split(fold_of_row != fold, fold_of_row == fold)) for fold in range(FOLDS)]
    print(f"RMSE in price units: {np.mean(errors):,.0f} +/- {np.std(errors):,.0f} over {FOLDS} folds")


if __name__ == "__main__":
    main()
