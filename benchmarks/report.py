"""Writes a run's results into the manual: the tables of its benchmarks page, and the README's chart."""

from __future__ import annotations

import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from benchmarks.harness import LIMIT, OURS, spell

Result = dict[str, Any]

_GENERATED = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
_CHARTED = ("epochs", "opening", "streams")
_HEAD = (
    "| Job | fastframe | Fastest peer | Ratio | Target | Share of the limit | Ratio to other peers |\n"
    "|---|--:|---|--:|---|--:|---|"
)


def _times(ratio: float) -> str:
    return f"{ratio:.2f}x" if ratio < 10 else f"{ratio:,.0f}x"


def _peers(result: Result) -> list[tuple[str, float]]:
    """The fastest first."""
    rates = [(name, rate) for name, rate in result["rates"].items() if name not in (OURS, LIMIT)]
    return sorted(rates, key=lambda peer: -peer[1])


def _row(result: Result) -> str:
    ours, target, ((fastest, _), *others) = result["rates"][OURS], result["target"], _peers(result)
    cells = (
        result["job"],
        f"{spell(ours)} {result['unit']}/s",
        fastest,
        _times(result["ratio"]),
        "" if target is None else f"{target:g}x" + ("" if result["ratio"] >= target else ", **missed**"),
        f"{ours / result['rates'][LIMIT]:.0%}" if LIMIT in result["rates"] else "",
        "; ".join(f"{name} {_times(ours / rate)}" for name, rate in others),
    )
    return f"| {' | '.join(cells)} |"


def _without_empty_columns(rows: list[str]) -> str:
    cells = [line.strip("|").split("|") for line in (*_HEAD.splitlines(), *rows)]
    kept = [column for column in zip(*cells, strict=True) if "".join(column[2:]).strip()]
    return "\n".join(f"|{'|'.join(line)}|" for line in zip(*kept, strict=True))


def _paragraphs(results: list[Result], titles: dict[str, str]) -> Iterator[str]:
    for suite, grouped in groupby(results, lambda result: result["suite"]):
        listed = list(grouped)
        yield f"### {titles[suite]}"
        if rows := [_row(result) for result in listed if "rates" in result]:
            yield _without_empty_columns(rows)
        if notes := [f"- {result['job']}: {result['figure']}" for result in listed if "figure" in result]:
            yield "\n".join(notes)


def _chart(results: list[Result], path: Path) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    races = [result for result in results if result["suite"] in _CHARTED and "rates" in result][::-1]
    ratios = [race["ratio"] for race in races]
    figure = Figure(figsize=(9, 0.8 + 0.27 * len(races)), layout="constrained")
    axes = figure.subplots()
    colours = ["#2a6f97" if ratio >= 1 else "#c1512f" for ratio in ratios]
    bars = axes.barh([race["job"] for race in races], [ratio - 1 for ratio in ratios], left=1, color=colours)
    axes.bar_label(bars, list(map(_times, ratios)), padding=3)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(min(1, *ratios) / 2, max(ratios) * 2.5), ylim=(-0.7, len(races) - 0.3))
    axes.set_xlabel("speed relative to the fastest alternative (log scale)")
    axes.xaxis.set_major_formatter("{x:g}x")
    axes.spines[["top", "right"]].set_visible(False)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "fastframe"}):
        figure.savefig(path, metadata={"Date": None})


def write(page: Path, machine: str, results: list[Result], titles: dict[str, str]) -> None:
    text = "\n\n".join(["", machine, *_paragraphs(results, titles), ""])[1:]
    page.write_text(_GENERATED.sub(lambda _: text, page.read_text("utf-8")), "utf-8")
    _chart(results, page.with_suffix(".svg"))
