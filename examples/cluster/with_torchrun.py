"""Data-parallel training on a Stream, from a checkpoint if there is one.

    torchrun --nproc-per-node 2 examples/cluster/with_torchrun.py FOLDER [EPOCHS]

Every machine must see FOLDER. Run it again, on any number of ranks, to go on for more epochs.
"""

import os
import sys
from pathlib import Path

import clicks
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import fastframe as ff


def main(folder: Path, epochs: int) -> None:
    dist.init_process_group("gloo")
    data, schema, checkpoint = folder / "data", folder / "schema.json", folder / "checkpoint.pt"
    # One rank scans for the vocabulary and the statistics. The others then read only footers to start.
    if dist.get_rank() == 0 and not schema.exists():
        data.mkdir(parents=True, exist_ok=True)
        clicks.write_files(data)
        ff.Stream(data, clicks.FIELDS, label="clicked").schema.save(schema)
    dist.barrier()

    stream = ff.Stream(data, like=ff.Schema.load(schema), buffer="200kB")
    loader = ff.Loader(stream, batch_size=128, shuffle=True, seed=0, distributed=True)
    model = DistributedDataParallel(clicks.new_model(stream.schema))
    optimizer = torch.optim.Adam(model.parameters(), lr=0.1)
    parts = {"model": model, "optimizer": optimizer, "loader": loader}
    first_epoch = 0
    if checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        for name, part in parts.items():
            part.load_state_dict(saved[name])
        first_epoch = saved["loader"]["epoch"] + 1

    for epoch in range(first_epoch, epochs):
        rows = right = 0
        for x, y in loader:
            rows, right = rows + len(y), right + clicks.take_step(model, optimizer, x, y)
        clicks.report(epoch, rows, right)
        if dist.get_rank() == 0:
            torch.save({name: part.state_dict() for name, part in parts.items()}, checkpoint)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if len(sys.argv) > 2 else 2)
    # All is saved. Shutting gloo down races with its threads, which now and then hangs or aborts.
    sys.stdout.flush()
    os._exit(0)
