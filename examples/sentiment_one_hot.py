"""A CSV with no header, of sentiment and text, gives the texts and one-hot labels."""

import tempfile
from pathlib import Path

from torch.utils.data import DataLoader

import fastframe as ff

LINES = """\
positive,I loved every minute
negative,"Slow, and far too long"
neutral,It was a film
positive,A fine cast
"""


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "reviews.csv")
        path.write_text(LINES)
        dataset = ff.Dataset(
            path, "text", label=ff.Label("sentiment", one_hot=True), names=["sentiment", "text"]
        )

    texts, labels = next(iter(DataLoader(dataset, batch_size=4)))
    print(dataset.schema.classes("sentiment"), texts, labels, sep="\n")

    assert texts == ["I loved every minute", "Slow, and far too long", "It was a film", "A fine cast"]
    assert labels.tolist() == [[0, 0, 1], [1, 0, 0], [0, 1, 0], [0, 0, 1]]


if __name__ == "__main__":
    main()
