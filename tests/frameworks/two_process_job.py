"""Run by torchrun. Each rank writes the rows that each framework gave it."""

import gc
import json
import os
import sys
from pathlib import Path
from unittest import mock

import torch
from accelerate import Accelerator
from accelerate.utils import DataLoaderConfiguration
from frameworks import hugging_face, lightning_module
from frameworks.lightning_module import DATA, LOADERS, STOCK_LOADERS, Recording, fit, save_every_step
from lightning.fabric import Fabric
from order.cases import SAMPLERS, ids
from stream.trainers import under_trainer_and_lightning
from torchdata.stateful_dataloader import StatefulDataLoader

import fastframe as ff

RANK = int(os.environ["RANK"])
DDP = {"devices": 2, "strategy": "ddp"}


def under_lightning(folder):
    # Lightning's own launcher sets no RANK, and the loader is made before the process group starts.
    with mock.patch.dict(os.environ):
        del os.environ["RANK"]
        early, module = LOADERS["distributed"](), Recording()
    lightning_module.trainer(**DDP).fit(module, early)
    seen = {"early": module.seen}
    for kind, make in (LOADERS | STOCK_LOADERS).items():
        seen[f"fit {kind}"] = whole = fit(make, callbacks=save_every_step(folder / kind), **DDP)
        if kind in LOADERS:
            step = len(whole) // 3 + 1
            seen[f"resumed {kind}"] = whole[:step] + fit(make, folder / kind / f"step={step}.ckpt", **DDP)
        seen[f"predict {kind}"] = lightning_module.trainer(**DDP).predict(Recording(), make())
    fabric = Fabric(accelerator="cpu", **DDP)
    fabric.launch()
    return seen | {f"fabric {kind}": ids(fabric.setup_dataloaders(make())) for kind, make in LOADERS.items()}


def under_accelerate():
    def outcome(loader, **options):
        accelerator = Accelerator(cpu=True, dataloader_config=DataLoaderConfiguration(**options))
        try:
            return ids(accelerator.prepare(loader))
        except ValueError as error:
            return str(error)

    accelerator = Accelerator(cpu=True)
    prepared = accelerator.prepare(LOADERS["plain"]())
    gathered = [accelerator.gather_for_metrics(batch["id"]).tolist() for batch in prepared]
    return {
        "plain": outcome(LOADERS["plain"](), even_batches=False),
        "sampler": outcome(LOADERS["sampler"](), even_batches=False),
        "seedable": outcome(LOADERS["sampler"](), even_batches=False, use_seedable_sampler=True),
        "unprepared": ids(ff.Loader(DATA, 4, shuffle=True, distributed=True, device=accelerator.device)),
        "gathered": gathered,
        "twice": [outcome(LOADERS[kind]()) for kind in ("distributed", "distributed sampler")],
    }


def under_trainer(folder):
    seen = {}
    for name, feed in hugging_face.FEEDS.items():
        whole, stopped, resumed = hugging_face.whole_and_resumed(feed, folder / name)
        seen[name] = {"whole": whole.seen, "resumed": stopped.seen + resumed.seen}
    return seen


def under_torchdata():
    loader, again = (
        StatefulDataLoader(DATA, batch_sampler=SAMPLERS["by tokens"](DATA, distributed=True))
        for _ in range(2)
    )
    first = next(iter(loader))
    again.load_state_dict(loader.state_dict())
    return ids([first, *again])


def main(folder):
    gc.freeze()  # Trainer collects garbage, slowly over all that was imported
    torch.manual_seed(RANK)
    seen = {
        "lightning": under_lightning(folder),
        "accelerate": under_accelerate(),
        "torchdata": under_torchdata(),
        "trainer": under_trainer(folder),
        "stream": under_trainer_and_lightning(folder, RANK, **DDP),
    }
    (folder / f"{RANK}.json").write_text(json.dumps(seen))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
    os._exit(0)  # Shutting gloo down can hang or abort: see docs/clusters.md.
