"""Line charts over time, as inline SVG, with the faults marked."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Final
from xml.etree.ElementTree import Element

import attrs

from qcluster.spark.report.markup import duration, tag

WIDTH: Final = 960
HEIGHT: Final = 270
LEFT: Final = 62
RIGHT: Final = WIDTH - 24
TOP: Final = 26
BOTTOM: Final = HEIGHT - 26
_LABEL_CHARACTERS: Final = 24
_CHARACTER_WIDTH: Final = 7
_TIME_TICKS_S: Final = (0.1, 0.2, 0.5, 1, 2, 5, 10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 43200)


@attrs.frozen
class Line:
    name: str
    # Seconds from the start, and a value. The line breaks at None.
    points: Sequence[tuple[float, float | None]]


@attrs.frozen
class Band:
    label: str
    began_s: float
    ended_s: float


@attrs.frozen
class Axis:
    ticks: list[float]
    label: Callable[[float], str]
    warp: Callable[[float], float] = float

    def y(self, value: float) -> float:
        low, high = self.warp(self.ticks[0]), self.warp(self.ticks[-1])
        return BOTTOM - (BOTTOM - TOP) * (self.warp(max(value, self.ticks[0])) - low) / (high - low)


def rate_axis(values: Sequence[float]) -> Axis:
    highest = max(values, default=0) or 1
    step = _round_up(highest / 5)
    ticks = [step * index for index in range(math.ceil(highest / step) + 1)]
    return Axis(ticks, lambda value: f"{value:,.0f}" if step >= 1 else f"{value:g}")


def latency_axis(values_ms: Sequence[float], least_ms: float) -> Axis:
    """Logarithmic, since a fault can make the slowest a thousand times the usual."""
    powers = [math.log10(max(value, least_ms)) for value in values_ms] or [0]
    low = math.floor(min(powers))
    ticks = [10.0**power for power in range(low, max(math.ceil(max(powers)), low + 1) + 1)]
    return Axis(ticks, lambda value: duration(value / 1000), math.log10)


def time_chart(
    title: str, lines: list[Line], make_axis: Callable[[list[float]], Axis], bands: list[Band], length_s: float
) -> Element:
    length_s = max(length_s, _TIME_TICKS_S[0])
    axis = make_axis([value for line in lines for _, value in line.points if value is not None])

    def x(seconds: float) -> float:
        return LEFT + (RIGHT - LEFT) * min(max(seconds / length_s, 0), 1)

    svg = tag("svg", *_bands(bands, x), viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)
    for tick in axis.ticks:
        svg.append(tag("line", css="grid", x1=LEFT, x2=RIGHT, y1=axis.y(tick), y2=axis.y(tick)))
        svg.append(tag("text", axis.label(tick), x=LEFT - 8, y=axis.y(tick) + 4, text_anchor="end"))
    step_s = next((step for step in _TIME_TICKS_S if length_s / step <= 10), 86400 * _round_up(length_s / 432000))
    for seconds in (step_s * index for index in range(int(length_s / step_s) + 1)):
        svg.append(tag("line", css="grid", x1=x(seconds), x2=x(seconds), y1=BOTTOM, y2=BOTTOM + 5))
        svg.append(tag("text", duration(seconds) if seconds else "0", x=x(seconds), y=HEIGHT - 6, text_anchor="middle"))
    legend = tag("figcaption")
    for index, line in enumerate(lines):
        svg.append(tag("path", tag("title", line.name), css=f"line series{index}", d=_path(line, x, axis.y)))
        legend.append(tag("span", line.name, css=f"key series{index}"))
    if bands:
        legend.append(tag("span", "fault, until recovery", css="key fault"))
    return tag("figure", legend, tag("div", svg, css="scroll"))


def _bands(bands: list[Band], x: Callable[[float], float]) -> Iterator[Element]:
    free_from = 0.0
    for band in bands:
        left = x(band.began_s)
        hint = tag("title", f"{band.label}, at {duration(band.began_s)}")
        yield tag("rect", hint, css="band", x=left, y=TOP, width=max(x(band.ended_s) - left, 2), height=BOTTOM - TOP)
        yield tag("line", css="onset", x1=left, x2=left, y1=TOP - 6, y2=BOTTOM)
        label = band.label if len(band.label) <= _LABEL_CHARACTERS else band.label[: _LABEL_CHARACTERS - 1] + "…"
        start = min(left, WIDTH - _CHARACTER_WIDTH * len(label))
        # The table of faults has those whose labels would overlap.
        if start >= free_from:
            yield tag("text", label, css="onset", x=start, y=TOP - 10)
            free_from = start + _CHARACTER_WIDTH * (len(label) + 1)


def _path(line: Line, x: Callable[[float], float], y: Callable[[float], float]) -> str:
    strokes = []
    for _, points in itertools.groupby(line.points, key=lambda point: point[1] is None):
        if places := [f"{x(seconds):.1f},{y(value):.1f}" for seconds, value in points if value is not None]:
            # The stroke of no length makes a lone point a dot.
            strokes.append(f"M{' '.join(places)}h0")
    return "".join(strokes)


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= value)
