"""The CUDA benchmark is run rarely, on a machine that is hard to come by, so it must work the first time."""

import gc
import importlib
import json

import pytest
import torch
from support import ROOT

pytestmark = pytest.mark.one_backend


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    # The harness collects before each run, which would take most of the time.
    monkeypatch.setattr(gc, "collect", lambda: 0)
    return importlib.import_module("benchmarks.cuda")


def test_a_tiny_run_reports_every_figure(script, tmp_path, capsys):
    path = tmp_path / "results.json"
    script.main(["--device=cpu", "--scale=0.000006", "--rounds=1", "--workers=0", f"--json={path}"])
    results = json.loads(path.read_text())
    for name in script.WORKLOADS:
        copied, resident, training = (
            one for one in results if one["job"].startswith(f"{name},") and "rates" in one
        )
        assert {"fastframe", "DataLoader, 0 workers", "hardware limit"} < set(copied["rates"])
        assert set(training["rates"]) == {*copied["rates"], *resident["rates"], "fastframe, resident"}
    printed = capsys.readouterr().out
    for figure in ("target 2x or 80%", "target 1x", "target under 2%"):
        assert printed.count(figure) == len(script.WORKLOADS)
    assert "GB/s" in printed


@pytest.mark.parametrize(("name", "scale"), [("clicks", 0.0011), ("tokens-padded", 0.0006), ("audio", 0.001)])
def test_the_pinned_and_resident_peers_give_our_batches(script, gpu, name, scale):
    workload, bench = script.WORKLOADS[name], script.Bench(rounds=1)
    setting = script.Setting(torch.device("cuda", 0), workers=0)
    # It raises if any contender's batches differ.
    script.throughput(bench, name, script.Trial(workload, workload.table(scale), setting))
    assert min(bench.results[0]["rates"].values()) > 0


def test_it_refuses_to_run_without_a_gpu(script, monkeypatch, capsys):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit):
        script.main([])
    assert "finds no CUDA GPU" in capsys.readouterr().err
