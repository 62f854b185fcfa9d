"""Lists in a row stay rows: a DataLoader gives `tensor([[1, 3, 5]])`, not a list of three tensors."""

from torch.utils.data import DataLoader

import fastframe as ff


def main() -> None:
    rows = [([1, 3, 5], 0), ([2, 4, 6], 1)]

    batches = []
    for x, y in DataLoader(ff.Dataset(rows)):
        print(x, y)
        batches.append((x.tolist(), y.tolist()))

    assert batches == [([[1, 3, 5]], [0]), ([[2, 4, 6]], [1])]


if __name__ == "__main__":
    main()
