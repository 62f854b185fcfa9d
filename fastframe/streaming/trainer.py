"""Hugging Face's `Trainer` shuffles a `Dataset`, and leaves it to an iterable to shuffle itself.

It tells the iterable neither its seed nor whether it is training or evaluating, so we read the stack.
"""

from __future__ import annotations

import sys
import traceback


def trainer_order() -> tuple[int | None, int] | None:
    """The seed, if it shuffles, and the epoch, if a `Trainer` is drawing training batches right now."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") != "transformers.trainer":
            continue
        if frame.f_code.co_name != "get_batch_samples":
            return None
        # A subclass's method may lie between it and the loop over epochs.
        callers = (caller.f_locals for caller, _ in traceback.walk_stack(frame))
        epoch = next((names["epoch"] for names in callers if "epoch" in names), 0)
        arguments = frame.f_locals["self"].args
        if getattr(arguments, "train_sampling_strategy", None) == "sequential":
            return None, epoch
        return arguments.seed if arguments.data_seed is None else arguments.data_seed, epoch
    return None
