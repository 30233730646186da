"""The page is built as a tree and never from strings, so names from users can only ever be text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from xml.etree.ElementTree import Element

Child = Element | str


def tag(name: str, /, *children: Child, css: str = "", **attributes: str | float) -> Element:
    """An underscore in an attribute's name is a hyphen."""
    element = Element(name, {"class": css} if css else {})
    for key, value in attributes.items():
        element.set(key.replace("_", "-"), value if isinstance(value, str) else f"{value:.1f}")
    for child in children:
        if isinstance(child, Element):
            element.append(child)
        elif len(element):
            element[-1].tail = (element[-1].tail or "") + child
        else:
            element.text = (element.text or "") + child
    return element


def table(headings: Sequence[str], rows: Iterable[Sequence[Child]], text_columns: int = 1) -> Element:
    """The columns after the first `text_columns` hold numbers."""

    def line(kind: str, cells: Sequence[Child]) -> Element:
        return tag("tr", *(tag(kind, cell, css="number" * (at >= text_columns)) for at, cell in enumerate(cells)))

    body = tag("tbody", *(line("td", row) for row in rows))
    return tag("div", tag("table", tag("thead", line("th", headings)), body), css="scroll")


def duration(seconds: float) -> str:
    if round(abs(seconds), 3) < 1:
        return f"{seconds * 1000:.3g} ms"
    for unit, size, limit in (("s", 1, 600), ("min", 60, 600), ("h", 3600, 100)):
        if abs(seconds) / size < limit:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds / 86400:,.0f} days"
