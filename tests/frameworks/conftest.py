import gc

import pytest
import torch


@pytest.fixture(autouse=True, scope="module")
def cheap_steps():
    """Threads only slow tiny models down, and Trainer collects garbage over all that was imported."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    gc.freeze()
    yield
    gc.unfreeze()
    torch.set_num_threads(threads)
