"""A dataset with one field of each kind, and its batches as plain Python would make them."""

import torch
from torch.nn.utils.rnn import pad_sequence

import fastframe as ff

SIZE = 23
FIELDS = {
    "id": "id",
    "x": ["id", "half"],
    "words": "words",
    "tokens": "tokens",
    "padded": ff.Sequence("tokens", pad=-1),
}


def record(row):
    return {"id": row, "half": row / 2, "words": ["w"] * (row % 3 + 1), "tokens": [row] * (row % 4)}


def open_dataset(kind=ff.Dataset, **options):
    return kind([record(row) for row in range(SIZE)], FIELDS, **options)


def expected_row(row):
    tokens = torch.tensor(record(row)["tokens"], dtype=torch.int64)
    return {
        "id": torch.tensor(row),
        "x": torch.tensor([row, row / 2]),
        "words": record(row)["words"],
        "tokens": tokens,
        "padded": tokens,
    }


def expected_batch(rows):
    cells = {key: [expected_row(row)[key] for row in rows] for key in FIELDS}
    offsets = torch.tensor([0, *map(len, cells["tokens"])]).cumsum(0)
    return {
        "id": torch.stack(cells["id"]),
        "x": torch.stack(cells["x"]),
        "words": cells["words"],
        "tokens": ff.Ragged(torch.cat(cells["tokens"]), offsets),
        "padded": pad_sequence(cells["tokens"], batch_first=True, padding_value=-1),
    }
