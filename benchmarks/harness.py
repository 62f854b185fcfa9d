"""Times contenders side by side, and prints their rates, ratios and peak memory."""

from __future__ import annotations

import contextlib
import gc
import re
import statistics
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

#: Does the job once. It may return how many units it did, if not all of them, or what it `Took`.
Contender = Callable[[], Any]

OURS, LIMIT = "fastframe", "hardware limit"


class Took(float):
    """The seconds that count, where a contender times itself."""


def drain(batches: Iterable[Any]) -> None:
    deque(batches, maxlen=0)


def memory(name: str) -> float:
    """In bytes, or NaN where the system does not tell."""
    with contextlib.suppress(OSError, TypeError):
        return 1024.0 * int(re.search(rf"{name}:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    return float("nan")


def _run_once(contender: Contender, units: float) -> tuple[float, float]:
    """Units a second, and the most memory that the run added."""
    gc.collect()
    with contextlib.suppress(OSError):
        Path("/proc/self/clear_refs").write_text("5")  # restarts the peak
    before, start = memory("VmRSS"), time.perf_counter()
    done = contender()
    seconds = done if type(done) is Took else time.perf_counter() - start
    return (done if type(done) is int else units) / seconds, memory("VmHWM") - before


def spell(number: float) -> str:
    for unit, suffix in ((1e9, " G"), (1e6, " M"), (1e3, " k")):
        if number >= unit:
            return f"{number / unit:.3g}{suffix}"
    return f"{number:.3g}"


@dataclass
class Bench:
    """One run of the benchmarks. Each suite is a function of it."""

    scale: float = 1.0
    rounds: int = 5
    results: list[dict[str, Any]] = field(default_factory=list)

    def race(
        self,
        job: str,
        ours: Contender,
        peers: Mapping[str, Contender],
        units: float,
        unit: str = "rows",
        target: float | None = None,
        limit: Contender | None = None,
    ) -> None:
        """Median rates after a warm-up. Contenders take turns, so that a noisy moment hits them alike.

        `target` is the wanted ratio to the fastest peer. `limit` is a bare copy or the like, and no peer.
        """
        contenders = {OURS: ours, **peers, **({LIMIT: limit} if limit else {})}
        rounds = [
            {name: _run_once(run, units) for name, run in contenders.items()} for _ in range(self.rounds + 1)
        ]
        rates = {name: statistics.median(one[name][0] for one in rounds[1:]) for name in contenders}
        peaks = {name: max(one[name][1] for one in rounds) for name in contenders}
        ratio = rates[OURS] / max(rates[name] for name in peers)
        verdict = "" if target is None else f" (target {target:g}x: {'met' if ratio >= target else 'MISSED'})"
        print(f"\n{job}: {ratio:.2f}x the fastest peer{verdict}")
        for name, rate in rates.items():
            versus = "" if name == OURS else f"{rates[OURS] / rate:,.2f}x"
            speed = f"{spell(rate)} {unit}/s"
            print(f"  {name:<36}{speed:>20}{versus:>12}{peaks[name] / 1e6:>9,.0f} MB peak", flush=True)
        self.results.append(
            {"job": job, "unit": unit, "rates": rates, "peaks": peaks, "ratio": ratio, "target": target}
        )

    def note(self, job: str, figure: str) -> None:
        """A measured figure that is not a race."""
        print(f"\n{job}: {figure}", flush=True)
        self.results.append({"job": job, "figure": figure})
