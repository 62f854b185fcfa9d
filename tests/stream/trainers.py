"""The rows that Hugging Face's Trainer and Lightning take from a Stream, on any number of ranks."""

from functools import partial

import pyarrow as pa
from frameworks import hugging_face, lightning_module
from frameworks.hugging_face import ROWS, TABLE
from stream.cases import write

import fastframe as ff


def padded(path, width=1):
    sequences = {"input_ids": 0, "labels": -100}.items()
    fields = {name: ff.Sequence(name, pad=pad, multiple_of=width) for name, pad in sequences}
    return ff.Stream(path, fields, buffer="8kB")


def _ours(trainer, **options):
    return ff.Loader(trainer.train_dataset, 2, shuffle=True, seed=1, **options)


#: The width to pad to, and the loader. Accelerate joins the ranks' batches, so they need one width.
FEEDS = {
    "own loader": (16, None),
    "prepared loader": (16, lambda trainer: trainer.accelerator.prepare(_ours(trainer))),
    "our loader": (1, partial(_ours, distributed=True)),
}


def under_trainer_and_lightning(folder, rank=0, **strategy):
    """For each way to feed them: the steps of two epochs, run through and resumed."""
    path = write(folder / f"rows-{rank}.parquet", pa.table({"id": range(ROWS), **TABLE}), 5)
    seen = {}
    for name, (width, loader) in FEEDS.items():
        feed = partial(padded, path, width), loader
        whole, stopped, resumed = hugging_face.whole_and_resumed(feed, folder / f"stream, {name}")
        seen[name] = {"whole": whole.seen, "resumed": stopped.seen + resumed.seen}

    def make():
        return ff.Loader(ff.Stream(path, buffer="8kB"), 4, shuffle=True, distributed=True)

    saved, options = folder / "stream, lightning", {"max_epochs": 2, **strategy}
    whole = lightning_module.fit(make, callbacks=lightning_module.save_every_step(saved), **options)
    step = len(whole) // 2 + 1
    rest = lightning_module.fit(make, saved / f"step={step}.ckpt", **options)
    return seen | {"lightning": {"whole": whole, "resumed": whole[:step] + rest}}
