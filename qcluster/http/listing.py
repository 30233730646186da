"""Lists as RabbitMQ's API gives them: filtered by name, sorted, paged, and cut to the columns asked for."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any, TypeVar

from qcluster.admin.fields import Fields
from qcluster.http.messages import JSON_TYPE, Request, Response, bad_request
from qcluster.loop.loop import Loop
from qcluster.loop.pending import sleep
from qcluster.topology.patterns import pattern_of

Row = dict[str, Any]
T = TypeVar("T")

ROWS_PER_TURN = 250
# A pattern may take a millisecond on each name.
SEARCHES_PER_TURN = 40
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 500


def listing(loop: Loop, request: Request, rows: Iterable[Row]) -> Awaitable[Response]:
    """`rows` is read over several turns, so it must not iterate over anything that changes."""
    return lazy_listing(loop, request, rows, lambda row: str(row.get("name", "")), lambda row: row)


async def lazy_listing(
    loop: Loop, request: Request, items: Iterable[T], name_of: Callable[[T], str], to_row: Callable[[T], Row]
) -> Response:
    """Makes a row only when it is needed, and keeps none: thousands would set off a full garbage collection."""
    query, is_wanted = Fields(dict(request.query)), _name_filter(request.query)
    path = request.query["sort"].split(".") if request.query.get("sort") else []
    per_turn = SEARCHES_PER_TURN if request.query.get("use_regex") == "true" else ROWS_PER_TURN
    total, kept, keys = 0, [], []
    for total, item in enumerate(items, 1):
        if is_wanted(name_of(item)):
            kept.append(item)
            if path:
                keys.append(_sort_value({"name": name_of(item)} if path == ["name"] else to_row(item), path))
        if total % per_turn == 0:
            await sleep(loop, 0)
    if request.query.get("use_regex") == "true" and pattern_of(request.query.get("name", "")).is_runaway:
        raise bad_request('"name" is a pattern that takes too long')
    if path:
        order = sorted(range(len(kept)), key=keys.__getitem__, reverse=query.boolean("sort_reverse", False))
        kept = [kept[at] for at in order]
    head, tail = b"[", b"]\n"
    if "page" in request.query:
        page = query.integer("page", lowest=1)
        size = query.integer("page_size", DEFAULT_PAGE_SIZE, 1, MAX_PAGE_SIZE)
        counts = {"page": page, "page_count": -(-len(kept) // size), "page_size": size, "filtered_count": len(kept)}
        if page > max(counts["page_count"], 1):
            raise bad_request(f'"page" is {page}, and there are {counts["page_count"]}')
        kept = kept[(page - 1) * size : page * size]
        counts |= {"item_count": len(kept), "total_count": total}
        head, tail = json.dumps(counts)[:-1].encode() + b', "items": [', b"]}\n"
    parts = [head]
    for at in range(0, len(kept), ROWS_PER_TURN):
        if at:
            parts.append(b",")
            await sleep(loop, 0)
        rows = [select_columns(request, to_row(item)) for item in kept[at : at + ROWS_PER_TURN]]
        parts.append(json.dumps(rows, separators=(",", ":"))[1:-1].encode())
    return Response(HTTPStatus.OK, b"".join([*parts, tail]), (JSON_TYPE,))


def select_columns(request: Request, row: Row) -> Row:
    columns = request.query.get("columns")
    return _select(row, [column.strip().split(".") for column in columns.split(",")]) if columns else row


def _select(row: Row, paths: list[list[str]]) -> Row:
    selected = {}
    for key in dict.fromkeys(path[0] for path in paths if path[0] in row):
        inner = [path[1:] for path in paths if path[0] == key]
        selected[key] = _select(row[key], inner) if all(inner) and isinstance(row[key], dict) else row[key]
    return selected


def _name_filter(query: Mapping[str, str]) -> Callable[[str], bool]:
    if query.get("use_regex") == "true" and query.get("name"):
        return pattern_of(Fields(dict(query)).pattern("name")).finds
    part = query.get("name", "").lower()
    return lambda name: part in name.lower()


def _sort_value(value: Any, path: list[str]) -> tuple[int, Any]:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    if isinstance(value, int | float):
        return 1, value
    return (2, value) if isinstance(value, str) else (0, 0)
