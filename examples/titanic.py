"""From a raw passenger table, with gaps and text, to a submission file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from torch import nn

import fastframe as ff


def write_tables(folder: Path) -> None:
    """Made-up passengers. The test file has no label, another column order and an unseen port."""
    random, rows = np.random.default_rng(0), 1200
    travel_class, sex = random.integers(1, 4, rows), random.choice(["female", "male"], rows)
    age = random.uniform(1, 70, rows).round()
    chance = 3.5 * (sex == "female") - 1.2 * travel_class - age / 30 + 1.5
    table = pd.DataFrame(
        {
            "PassengerId": np.arange(1, rows + 1),
            "Survived": (chance > random.logistic(size=rows)).astype(int),
            "Pclass": travel_class,
            "Sex": sex,
            "Age": np.where(random.random(rows) < 0.2, np.nan, age),
            "Fare": (random.lognormal(4, 0.6, rows) / travel_class).round(2),
            "Embarked": random.choice(["C", "Q", "S", ""], rows, p=[0.2, 0.1, 0.68, 0.02]),
        }
    )
    table.loc[rows - 1, "Embarked"] = "B"
    table[:900].to_csv(folder / "train.csv", index=False)
    table[900:].drop(columns="Survived").iloc[:, ::-1].to_csv(folder / "test.csv", index=False)


def train_model(folder: Path) -> nn.Module:
    features = [
        ff.Numeric("Age", fill="median", scale="standard"),
        ff.Mask("Age"),
        ff.Numeric("Fare", fill="median", scale="log1p"),
        ff.Categorical(["Pclass", "Sex", "Embarked"], one_hot=True),
    ]
    passengers = ff.Dataset(folder / "train.csv", features, label=ff.Label("Survived"))
    train, valid = passengers.split(0.8, 0.2, stratify="Survived")
    train.schema.save(folder / "schema.json")
    print(train)

    x_valid, y_valid = valid[:]
    model = nn.Linear(x_valid.shape[1], train.schema.cardinality("Survived"))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.03)
    loader = ff.Loader(train, batch_size=64, shuffle=True)
    for _ in range(15):
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
    print(f"validation accuracy: {(model(x_valid).argmax(1) == y_valid).float().mean():.2f}")
    return model


def write_submission(folder: Path, model: nn.Module) -> None:
    schema = ff.Schema.load(folder / "schema.json")
    test = ff.Dataset(folder / "test.csv", like=schema, label=False)
    predicted = torch.cat([model(x).argmax(1) for x in ff.Loader(test, batch_size=256)])
    ids = ff.as_tensor(folder / "test.csv", "PassengerId").tolist()
    submission = pd.DataFrame({"PassengerId": ids, "Survived": schema.decode("Survived", predicted)})
    submission.to_csv(folder / "submission.csv", index=False)
    print(submission.head(3).to_string(index=False))

    request = {"Age": None, "Fare": 71.3, "Pclass": 1, "Sex": "female", "Embarked": "C"}
    chance = model(schema.encode([request], label=False)).softmax(1)[0, 1]
    print(f"one served passenger survives with probability {chance:.2f}")


def main() -> None:
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        write_tables(folder)
        write_submission(folder, train_model(folder))


if __name__ == "__main__":
    main()
