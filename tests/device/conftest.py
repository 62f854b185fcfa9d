import contextlib
import os

import pytest
import torch
from device.simulator import Simulator

from fastframe.device import cuda


@pytest.fixture(autouse=True, scope="module")
def _tiny_tensors(one_torch_thread):
    pass


@contextlib.contextmanager
def _simulating(monkeypatch, late_copies):
    simulator = Simulator(late_copies)
    simulator.install(monkeypatch)
    cuda.connect.cache_clear()
    with simulator:
        yield simulator
    cuda.connect.cache_clear()


@pytest.fixture
def simulator(monkeypatch):
    with _simulating(monkeypatch, late_copies=True) as simulator:
        yield simulator


@pytest.fixture
def real_gpu():
    if not torch.cuda.is_available():
        if os.environ.get("FASTFRAME_REQUIRE_CUDA") == "1":
            pytest.fail("FASTFRAME_REQUIRE_CUDA=1, but torch finds no CUDA GPU")
        pytest.skip("needs a CUDA GPU")


@pytest.fixture(params=["real", "simulated"])
def gpu(request):
    """Runs a test on the GPU, and on the simulator too, so that the test itself is known to work."""
    return request.getfixturevalue("real_gpu" if request.param == "real" else "simulator")


@pytest.fixture(params=["real", "late copies", "prompt copies"])
def racing_gpu(request, monkeypatch):
    """As `gpu`, with the simulated copies once behind the consumer and once ahead of it."""
    if request.param == "real":
        yield request.getfixturevalue("real_gpu")
    else:
        with _simulating(monkeypatch, request.param == "late copies") as simulator:
            yield simulator
