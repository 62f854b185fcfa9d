import gc

import pytest


@pytest.fixture(autouse=True, scope="module")
def cheap_steps(one_torch_thread):
    """Trainer collects garbage over all that was imported."""
    gc.freeze()
    yield
    gc.unfreeze()
