"""What a command prints: tables and sentences for people, or JSON."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from typing import Any, Final

import attrs
import click

from qcluster.runtime.logs import escape

# rich takes seconds to lay out more, and a table this long has scrolled its heading away.
MAX_FITTED_ROWS: Final = 500


@attrs.frozen
class Output:
    as_json: bool

    def done(self, sentence: str, **facts: object) -> None:
        click.echo(json.dumps({"ok": True, **facts}) if self.as_json else escape(sentence))

    def data(self, value: object) -> None:
        click.echo(json.dumps(value, indent=2))

    def listing(self, rows: Sequence[dict[str, Any]], columns: str) -> None:
        """`columns` are fields, with spaces between them. `HEADING=a.b` renames one and looks inside another."""
        if self.as_json:
            self.data(rows)
            return
        headings = [column.partition("=")[0].upper() for column in columns.split()]
        echo_table(headings, ([_look_up(row, field) for field in fields_of(columns)] for row in rows))


def fields_of(columns: str) -> list[str]:
    return [column.rpartition("=")[2] for column in columns.split()]


def warn(text: str) -> None:
    click.echo(f"qcluster: {escape(text)}", err=True)


def echo_table(headings: Sequence[str], values: Iterable[Sequence[object]]) -> None:
    """Fitted to a terminal. For a pipe, each row is one line, however long."""
    from rich.cells import cell_len

    rows = list(values)
    cells = [[escape(heading) for heading in headings], *([_text(value) for value in row] for row in rows)]
    is_number = [any(type(row[index]) in (int, float) for row in rows) for index in range(len(headings))]
    if sys.stdout.isatty() and len(rows) <= MAX_FITTED_ROWS:
        _echo_fitted(cells, is_number)
        return
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]
    lines = []
    for row in cells:
        gaps = [" " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)]
        padded = (gap + cell if right else cell + gap for cell, gap, right in zip(row, gaps, is_number, strict=True))
        lines.append("  ".join(padded).rstrip())
    click.echo("\n".join(lines))


def _echo_fitted(cells: list[list[str]], is_number: list[bool]) -> None:
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # Text, since rich would read a plain string as markup.
    table = Table(box=None, pad_edge=False, header_style="bold")
    for heading, right in zip(cells[0], is_number, strict=True):
        table.add_column(Text(heading), justify="right" if right else "left", overflow="fold")
    for row in cells[1:]:
        table.add_row(*map(Text, row))
    Console().print(table)


def _look_up(value: Any, field: str) -> object:
    for key in field.split("."):
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _text(value: object) -> str:
    if value is None or value in ({}, []):
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return escape(",".join(value))
    if isinstance(value, dict | list):
        return escape(json.dumps(value, ensure_ascii=False))
    return escape(str(value))
