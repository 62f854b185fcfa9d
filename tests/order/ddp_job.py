"""Run by torchrun. Each rank writes what it saw, and trains on from a checkpoint if there is one."""

import json
import os
import signal
import sys
from pathlib import Path

import torch
import torch.distributed as dist
from order.cases import SAMPLERS, ids, numbered
from torch.nn.parallel import DistributedDataParallel

import fastframe as ff

ROWS, BATCH_SIZE, EPOCHS = 61, 5, 3
#: The epoch and step after which a job that started afresh is killed.
FATAL_STEP = (1, 2)


def new_model():
    model = torch.nn.Linear(2, 1)
    torch.nn.init.zeros_(model.weight)
    torch.nn.init.zeros_(model.bias)
    return model


def take_step(model, batch, scale):
    features = torch.stack([batch["id"] / ROWS, batch["rare"].float()], 1)
    model.zero_grad()
    ((model(features)[:, 0] - batch["input_ids"].lengths).square().sum() * scale).backward()
    with torch.no_grad():
        for parameter in model.parameters():
            parameter -= 0.01 * parameter.grad


def observe(data, rank, world_size):
    seen = {}
    for kind, make in SAMPLERS.items():
        loader = ff.Loader(data, batch_sampler=make(data, distributed=True))
        seen[kind] = {"len": len(loader), "epochs": [ids(loader), ids(loader)]}
    totals = torch.zeros(2, dtype=torch.int64)
    for batch in ff.Loader(data, BATCH_SIZE, distributed=True):
        # A collective in every step, so that unequal steps could not go unnoticed.
        sums = torch.stack([torch.tensor(len(batch["id"])), batch["id"].sum()])
        dist.all_reduce(sums)
        totals += sums
    seen["evaluation"] = totals.tolist()
    seen["unsharded"] = ids(ff.Loader(data, ROWS))
    seen["generator"] = ids(
        ff.Loader(
            data, 4, True, distributed=(rank, world_size), generator=torch.Generator().manual_seed(rank)
        )
    )
    group = dist.new_group([world_size - 2, world_size - 1])
    if rank >= world_size - 2:
        seen["group"] = ids(ff.Loader(data, 4, shuffle=True, distributed=group))
    return seen


def train(data, folder, rank, world_size):
    loader = ff.Loader(data, BATCH_SIZE, shuffle=True, distributed=True)
    model, checkpoint, first_epoch = new_model(), folder / "checkpoint.pt", 0
    if resumes := checkpoint.exists():
        saved = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
        first_epoch = saved["loader"]["epoch"]
    parallel = DistributedDataParallel(model)
    for epoch in range(first_epoch, EPOCHS):
        loader.set_epoch(epoch)
        for step, batch in enumerate(loader):
            take_step(parallel, batch, world_size)
            with (folder / f"steps-{world_size}-{rank}.jsonl").open("a") as log:
                print(batch["id"].tolist(), file=log)
            if rank == 0:
                torch.save({"model": model.state_dict(), "loader": loader.state_dict()}, checkpoint)
            dist.barrier()
            if not resumes and (epoch, step) == FATAL_STEP:
                os.kill(os.getpid(), signal.SIGKILL)


def main(folder):
    dist.init_process_group("gloo")
    rank, world_size, data = dist.get_rank(), dist.get_world_size(), numbered(ROWS)
    torch.manual_seed(100 * world_size + rank)
    (folder / f"seen-{world_size}-{rank}.json").write_text(json.dumps(observe(data, rank, world_size)))
    torch.manual_seed(100 * world_size + rank)
    train(data, folder, rank, world_size)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # Shutting gloo down can hang or abort: see docs/clusters.md.
