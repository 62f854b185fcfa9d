"""Small real models, each of which turns a batch of one workload into a loss."""

from __future__ import annotations

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from benchmarks import workloads

_VOCABULARY = 50_000
_WIDTH = 128
_CLASSES = 10
_CONTEXT = 256
_FRAME = 400


def _mlp(inputs: int) -> nn.Module:
    return nn.Sequential(
        nn.Linear(inputs, 512), nn.ReLU(), nn.Linear(512, 256), nn.ReLU(), nn.Linear(256, _CLASSES)
    )


def _transformer() -> nn.Module:
    layers = (nn.TransformerEncoderLayer(_WIDTH, 4, 4 * _WIDTH, batch_first=True) for _ in range(2))
    return nn.Sequential(*layers)


class ClickModel(nn.Module):
    """An MLP over numbers and hashed embeddings."""

    def __init__(self) -> None:
        super().__init__()
        self.embedding = nn.Embedding(_VOCABULARY, 16)
        self.mlp = _mlp(len(workloads.DENSE) + 16 * len(workloads.IDS))

    def forward(self, dense: Tensor, ids: Tensor, label: Tensor) -> Tensor:
        embedded = self.embedding(ids % _VOCABULARY).flatten(1)
        return cross_entropy(self.mlp(torch.cat([dense, embedded], dim=1)), label)


class WideModel(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mlp = _mlp(len(workloads.WIDE))

    def forward(self, features: Tensor, label: Tensor) -> Tensor:
        return cross_entropy(self.mlp(features), label)


class BagModel(nn.Module):
    """An MLP over each row's mean embedding. Its class comes from the row's length."""

    def __init__(self) -> None:
        super().__init__()
        self.bag = nn.EmbeddingBag(_VOCABULARY, _WIDTH, include_last_offset=True)
        self.mlp = _mlp(_WIDTH)

    def forward(self, ids: Tensor, offsets: Tensor) -> Tensor:
        return cross_entropy(self.mlp(self.bag(ids.long(), offsets)), offsets.diff() % _CLASSES)


class TextModel(nn.Module):
    """A small transformer over the start of each row. Its class comes from the first token."""

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Embedding(_VOCABULARY, _WIDTH), _transformer())
        self.head = nn.Linear(_WIDTH, _CLASSES)

    def forward(self, ids: Tensor) -> Tensor:
        encoded = self.encoder(ids[:, :_CONTEXT])
        return cross_entropy(self.head(encoded.mean(1)), ids[:, 0].long() % _CLASSES)


class AudioModel(nn.Module):
    """A small transformer that reconstructs frames, within windows of 16,000 samples."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(_FRAME, _WIDTH), _transformer(), nn.Linear(_WIDTH, _FRAME))

    def forward(self, samples: Tensor, offsets: Tensor) -> Tensor:
        frames = samples[: len(samples) // 16_000 * 16_000].view(-1, 16_000 // _FRAME, _FRAME)
        return nn.functional.mse_loss(self.layers(frames), frames)
