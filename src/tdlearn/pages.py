"""Pieces of HTML, for reports and notebooks. Whatever goes into one is escaped here."""

import html
import math
import numbers
from collections.abc import Iterable, Sequence
from typing import Any

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; max-width: 68rem; margin: 2rem auto;
       padding: 0 1rem; overflow-wrap: anywhere }
h1 { font-size: 1.6rem } h2 { font-size: 1.2rem; margin-top: 2.2rem }
table { border-collapse: collapse; display: block; overflow-x: auto;
        font-variant-numeric: tabular-nums }
th, td { text-align: left; padding: .25rem 1.2rem .25rem 0; border-bottom: 1px solid #d8dee4;
         overflow-wrap: normal; vertical-align: top }
details { margin-top: 1rem } summary { cursor: pointer; color: #0969da }
svg { max-width: 100%; height: auto } pre { overflow-x: auto; background: #f6f8fa; padding: 1rem }
"""


def shown(value: Any) -> str:
    """A value as people read it."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        return "" if value is None else str(value)
    if math.isnan(value):
        return ""
    return (
        f"{value:,.0f}"
        if isinstance(value, numbers.Integral) or abs(float(value)) >= 1e4
        else f"{value:.4g}"
    )


def element(tag: str, text: Any) -> str:
    return f"<{tag}>{html.escape(shown(text))}</{tag}>"


def table(header: Sequence[Any], rows: Iterable[Sequence[Any]]) -> str:
    def line(tag: str, cells: Sequence[Any]) -> str:
        return f"<tr>{''.join(element(tag, cell) for cell in cells)}</tr>"

    return f"<table>{line('th', header)}{''.join(line('td', row) for row in rows)}</table>"


def folded(summary: str, code: str) -> str:
    return f"<details>{element('summary', summary)}{element('pre', code)}</details>"


def page(title: str, pieces: Iterable[str]) -> bytes:
    """A whole page from pieces that these functions made. It loads nothing and runs nothing."""
    return (
        '<!doctype html><html lang="en"><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"{element('title', title)}<style>{_STYLE}</style>"
        f"{element('h1', title)}{''.join(pieces)}</html>"
    ).encode(errors="replace")


class Table(str):
    """Aligned text, which a notebook shows as HTML. A section is rows, a header first."""

    sections: Sequence[Sequence[Sequence[Any]]]
    notes: list[str]

    def __new__(cls, sections: Sequence[Sequence[Sequence[Any]]], notes: list[str]) -> "Table":
        blocks = []
        for section in sections:
            cells = [list(map(shown, row)) for row in section]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            blocks.append(
                "\n".join("   ".join(map(str.ljust, row, widths)).rstrip() for row in cells)
            )
        text = super().__new__(cls, "\n\n".join([*blocks, "\n".join(notes)]))
        text.sections, text.notes = sections, notes
        return text

    def __repr__(self) -> str:
        return str(self)

    def __getnewargs__(self) -> Any:
        return self.sections, self.notes

    def _repr_html_(self) -> str:
        tables = [table(header, rows) for header, *rows in self.sections]
        return "<br>".join(tables) + "".join(element("p", note) for note in self.notes)
