"""Numbered rows, and every kind of order over them."""

import socket
import subprocess
import sys
from os import environ

from support import ROOT

import fastframe as ff


def sequence(row):
    """Saved states in the repository rely on these values."""
    return [1 + (row + position) % 31 for position in range(2 + row * 7 % 11)]


def numbered(rows):
    return ff.Dataset(
        {
            "id": list(range(rows)),
            "input_ids": [sequence(row) for row in range(rows)],
            "rare": [row % 5 == 0 for row in range(rows)],
        }
    )


def ids(batches):
    return [batch["id"].tolist() for batch in batches]


def flat(batches):
    return [row for batch in batches for row in batch]


SAMPLERS = {
    "in order": lambda data, **options: ff.BatchSampler(data, 4, **options),
    "shuffled": lambda data, **options: ff.BatchSampler(data, 4, shuffle=True, **options),
    "weighted": lambda data, **options: ff.BatchSampler(data, 4, weights=range(len(data)), **options),
    "balanced": lambda data, **options: ff.BatchSampler(data, 4, balance="rare", **options),
    "by length": lambda data, **options: ff.LengthSampler(data, "input_ids", batch_size=4, **options),
    "by tokens": lambda data, **options: ff.LengthSampler(data, "input_ids", max_tokens=40, **options),
    "longest first": lambda data, **options: ff.LengthSampler(
        data, "input_ids", max_tokens=40, shuffle=False, **options
    ),
}
WITHOUT_REPLACEMENT = [kind for kind in SAMPLERS if kind not in ("weighted", "balanced")]


def torchrun(ranks, script, *arguments):
    """Runs a script on several processes that talk over loopback."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    launcher = (
        f"-m torch.distributed.run --nproc-per-node {ranks} --master-addr 127.0.0.1 --master-port {port}"
    )
    return subprocess.run(
        [sys.executable, *launcher.split(), script, *arguments],
        capture_output=True,
        text=True,
        timeout=220,
        env={
            **environ,
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "OMP_NUM_THREADS": "1",
            "PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}",
        },
    )
