"""How a dataset or a stream shows itself, as text and in a notebook."""

from __future__ import annotations

import html

_OUTPUTS_SHOWN = 40


class Summarised:
    def _summary(self) -> tuple[str, str, dict[str, str]]:
        """Its size, its source, and each part of a batch."""
        raise NotImplementedError

    def _summary_lines(self) -> tuple[str, list[tuple[str, str]]]:
        facts, origin, outputs = self._summary()
        lines = list(outputs.items())
        if len(lines) > _OUTPUTS_SHOWN:
            lines[_OUTPUTS_SHOWN:] = [("...", f"{len(lines) - _OUTPUTS_SHOWN:,} more")]
        return f"{type(self).__name__}: {facts}", [("source", origin), *lines]

    def __repr__(self) -> str:
        title, lines = self._summary_lines()
        return "\n".join([title, *(f"  {name}: {text}" for name, text in lines)])

    def _repr_html_(self) -> str:
        title, lines = self._summary_lines()
        rows = "".join(
            f"<tr><th>{html.escape(name)}</th><td>{html.escape(text)}</td></tr>" for name, text in lines
        )
        caption = f"<caption>{html.escape(title)}</caption>"
        # The classes stop notebooks from typesetting a name such as "$x$" as mathematics.
        return f'<table class="tex2jax_ignore mathjax_ignore">{caption}{rows}</table>'
