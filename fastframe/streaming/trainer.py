"""Hugging Face's `Trainer` shuffles a `Dataset`, and leaves it to an iterable to shuffle itself.

It tells the iterable neither its seed nor whether it is training or evaluating, so we read the stack.
"""

from __future__ import annotations

import sys
import traceback


def trainer_order() -> tuple[int, int] | None:
    """The seed and the epoch, if a `Trainer` is drawing training batches right now."""
    epoch = None
    for frame, _ in traceback.walk_stack(sys._getframe()):
        module = frame.f_globals.get("__name__")
        if module == "accelerate.data_loader" and epoch is None:
            epoch = getattr(frame.f_locals.get("self"), "iteration", None)
        elif module == "transformers.trainer":
            if epoch is None or frame.f_code.co_name != "get_batch_samples":
                return None
            arguments = frame.f_locals["self"].args
            if getattr(arguments, "train_sampling_strategy", None) == "sequential":
                return None
            return arguments.seed if arguments.data_seed is None else arguments.data_seed, epoch
    return None
