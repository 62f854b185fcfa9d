"""A tiny Llama that records its batches, and Trainers for it."""

from itertools import pairwise

import torch
from transformers import LlamaConfig, LlamaForCausalLM, Trainer, TrainerCallback, TrainingArguments

import fastframe as ff

ROWS = 26
#: Each sequence starts with its row's number.
SEQUENCES = [[row, *range(30, 31 + row * 7 % 11)] for row in range(ROWS)]
TABLE = {
    "input_ids": SEQUENCES,
    "labels": [[-100, *tokens[1:]] for tokens in SEQUENCES],
    "note": ["unused"] * ROWS,
}


def padded():
    fields = {
        "input_ids": ff.Sequence("input_ids", pad=0),
        "attention_mask": ff.Mask("input_ids"),
        "labels": ff.Sequence("labels", pad=-100),
        "note": "note",
    }
    return ff.Dataset(TABLE, fields)


def packed():
    return ff.Dataset(TABLE).pack("input_ids", 16)


def rows_in(batch):
    if "cu_seq_lens_q" not in batch:
        return batch["input_ids"][:, 0].tolist()
    return [int(batch["input_ids"][0, start]) for start, _ in pairwise(batch["cu_seq_lens_q"].tolist())]


def llama(**options):
    torch.manual_seed(0)
    sizes = {"vocab_size": 48, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    return LlamaForCausalLM(LlamaConfig(**sizes, num_attention_heads=2, initializer_range=0.5, **options))


class Recording(Trainer):
    """With `loader`, a function of the dataset, it trains on that."""

    def __init__(self, data, folder, loader=None, stop_at=None, **options):
        arguments = TrainingArguments(
            folder,
            per_device_train_batch_size=2,
            per_device_eval_batch_size=2,
            num_train_epochs=2,
            save_strategy="no",
            use_cpu=True,
            report_to=[],
            disable_tqdm=True,
            **options,
        )
        super().__init__(llama(), arguments, data.collate, data, data, callbacks=[_Stop(stop_at)])
        self.loader, self.seen = loader, []

    def get_train_dataloader(self):
        return super().get_train_dataloader() if self.loader is None else self.loader(self)

    def compute_loss(self, model, inputs, *arguments, **options):
        self.seen.append(rows_in(inputs))
        return super().compute_loss(model, inputs, *arguments, **options)


class _Stop(TrainerCallback):
    def __init__(self, step):
        self.step = step

    def on_step_end(self, args, state, control, **_):
        if state.global_step == self.step:
            control.should_save = control.should_training_stop = True


def _by_tokens(trainer, **options):
    data = trainer.train_dataset
    return ff.Loader(data, batch_sampler=ff.LengthSampler(data, "input_ids", max_tokens=32, **options))


#: Ways to feed a Trainer: the dataset, and the loader if it is not the Trainer's own.
FEEDS = {
    "padded": (padded, None),
    "packed": (packed, None),
    "our loader": (
        packed,
        lambda trainer: ff.Loader(trainer.train_dataset, 2, True, seed=1, distributed=True),
    ),
    "our sampler": (padded, lambda trainer: _by_tokens(trainer, distributed=True)),
    "prepared sampler": (padded, lambda trainer: trainer.accelerator.prepare(_by_tokens(trainer))),
}


def whole_and_resumed(feed, folder):
    """A Trainer that ran through, and two that stopped early in the second epoch and went on from there."""
    data, loader = feed
    whole = Recording(data(), folder, loader)
    step = whole.train().global_step // 2 + 1
    stopped = Recording(data(), folder, loader, stop_at=step)
    stopped.train()
    stopped.accelerator.wait_for_everyone()
    resumed = Recording(data(), folder, loader)
    resumed.train(resume_from_checkpoint=f"{folder}/checkpoint-{step}")
    return whole, stopped, resumed
