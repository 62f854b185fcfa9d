"""A Lightning module that records its batches."""

import lightning
import torch
from order.cases import SAMPLERS, numbered
from torch.utils.data import DataLoader

import fastframe as ff

ROWS = 26
DATA = numbered(ROWS)

LOADERS = {
    "plain": lambda: ff.Loader(DATA, batch_size=4, shuffle=True),
    "distributed": lambda: ff.Loader(DATA, batch_size=4, shuffle=True, distributed=True),
    "sampler": lambda: ff.Loader(DATA, batch_sampler=SAMPLERS["by tokens"](DATA)),
    "distributed sampler": lambda: ff.Loader(
        DATA, batch_sampler=SAMPLERS["by length"](DATA, distributed=True)
    ),
}
#: Lightning saves no state for these.
STOCK_LOADERS = {
    "stock": lambda: DataLoader(DATA, batch_size=4, shuffle=True),
    "stock with sampler": lambda: DataLoader(DATA, batch_sampler=SAMPLERS["by tokens"](DATA)),
    "stock with distributed sampler": lambda: DataLoader(
        DATA, batch_sampler=SAMPLERS["shuffled"](DATA, distributed=True)
    ),
}


class Recording(lightning.LightningModule):
    def __init__(self, make_loader=None):
        super().__init__()
        self.layer, self.make_loader, self.seen = torch.nn.Linear(1, 1), make_loader, []

    def train_dataloader(self):
        return self.make_loader()

    predict_dataloader = train_dataloader

    def training_step(self, batch):
        self.seen.append(batch["id"].tolist())
        return self.layer(batch["input_ids"].lengths[:, None].float()).sum()

    def predict_step(self, batch):
        return batch["id"].tolist()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def trainer(**options):
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    defaults = {"accelerator": "cpu", "max_epochs": 3, "enable_checkpointing": "callbacks" in options}
    return lightning.Trainer(**quiet | defaults | options)


def fit(make_loader, checkpoint=None, **options):
    module = Recording(make_loader)
    trainer(**options).fit(module, ckpt_path=checkpoint)
    return module.seen


def save_every_step(folder):
    return [
        lightning.pytorch.callbacks.ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)
    ]
