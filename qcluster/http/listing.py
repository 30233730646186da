"""Lists as RabbitMQ's API gives them: filtered by name, sorted, paged, and cut to the columns asked for."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from http import HTTPStatus
from typing import Any

from qcluster.admin.fields import Fields
from qcluster.http.messages import JSON_TYPE, Request, Response, bad_request, json_response
from qcluster.loop.loop import Loop
from qcluster.loop.pending import sleep
from qcluster.topology.patterns import pattern_of

Row = dict[str, Any]

ROWS_PER_TURN = 250
DEFAULT_PAGE_SIZE = 100
MAX_PAGE_SIZE = 500


async def listing(loop: Loop, request: Request, rows: Iterable[Row]) -> Response:
    """`rows` is read over several turns, so it must not iterate over anything that changes."""
    query, is_wanted = Fields(dict(request.query)), _name_filter(request.query)
    total, kept = 0, []
    for total, row in enumerate(rows, 1):
        if is_wanted(str(row.get("name", ""))):
            kept.append(row)
        if total % ROWS_PER_TURN == 0:
            await sleep(loop, 0)
    if request.query.get("use_regex") == "true" and pattern_of(request.query.get("name", "")).is_runaway:
        raise bad_request('"name" is a pattern that takes too long')
    if key := request.query.get("sort"):
        path = key.split(".")
        kept.sort(key=lambda row: _sort_value(row, path), reverse=query.boolean("sort_reverse", False))
    if "page" not in request.query:
        return Response(HTTPStatus.OK, await _encode(loop, kept, request), (JSON_TYPE,))
    page = query.integer("page", lowest=1)
    size = query.integer("page_size", DEFAULT_PAGE_SIZE, 1, MAX_PAGE_SIZE)
    page_count = -(-len(kept) // size)
    if page > max(page_count, 1):
        raise bad_request(f'"page" is {page}, and there are {page_count}')
    items = [select_columns(request, row) for row in kept[(page - 1) * size : page * size]]
    counts = {"filtered_count": len(kept), "item_count": len(items), "total_count": total}
    return json_response({"items": items, "page": page, "page_count": page_count, "page_size": size} | counts)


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


async def _encode(loop: Loop, rows: list[Row], request: Request) -> bytes:
    parts = []
    for at in range(0, len(rows), ROWS_PER_TURN):
        if at:
            await sleep(loop, 0)
        parts.append(json.dumps([select_columns(request, row) for row in rows[at : at + ROWS_PER_TURN]])[1:-1].encode())
    return b"[" + b",".join(parts) + b"]\n"
