"""Coroutines without I/O, for operations that take several round trips between members.

They await only `Pending` results, and the member's `Loop` resumes them. Nothing here is per message.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Generator
from typing import Any, Generic, TypeVar

from qcluster.loop.loop import Batcher, Loop

T = TypeVar("T")


class Pending(Generic[T]):
    """A result that arrives later. The first `resolve` or `fail` counts."""

    __slots__ = ("_callbacks", "_error", "_loop", "_value", "is_done")
    _value: T

    def __init__(self, loop: Loop) -> None:
        self.is_done = False
        self._loop = loop
        self._error: Exception | None = None
        self._callbacks: list[Callable[[], object]] = []

    def resolve(self, value: T) -> None:
        if not self.is_done:
            self._value = value
            self._finish()

    def fail(self, error: Exception) -> None:
        if not self.is_done:
            self._error = error
            self._finish()

    def result(self) -> T:
        if self._error is not None:
            raise self._error
        return self._value

    def when_done(self, callback: Callable[[], object]) -> None:
        if self.is_done:
            self._loop.soon(callback)
        else:
            self._callbacks.append(callback)

    def __await__(self) -> Generator[Pending[T], None, T]:
        if not self.is_done:
            yield self
        return self.result()

    def _finish(self) -> None:
        self.is_done = True
        for callback in self._callbacks:
            self._loop.soon(callback)
        self._callbacks = []


def spawn(coroutine: Coroutine[Any, Any, None]) -> None:
    """Run `coroutine` now, up to its first wait. An exception that escapes it is a bug, and propagates."""
    try:
        awaited: Pending[Any] = coroutine.send(None)
    except StopIteration:
        return
    awaited.when_done(lambda: spawn(coroutine))


class _AfterBatches(Batcher):
    def __init__(self, loop: Loop) -> None:
        super().__init__(loop)
        self.done: Pending[None] = Pending(loop)

    def flush(self) -> None:
        self.done.resolve(None)


def after_batches(loop: Loop) -> Pending[None]:
    """Resolves in this turn, once the batches collected so far have gone out, so that nothing overtakes them."""
    waiter = _AfterBatches(loop)
    waiter.schedule()
    return waiter.done


def start(loop: Loop, coroutine: Coroutine[Any, Any, None]) -> Pending[None]:
    """Spawn `coroutine`, and return its end to wait for."""
    ended: Pending[None] = Pending(loop)

    async def run() -> None:
        await coroutine
        ended.resolve(None)

    spawn(run())
    return ended


def sleep(loop: Loop, delay_s: float) -> Pending[None]:
    woken: Pending[None] = Pending(loop)
    loop.call_later(delay_s, lambda: woken.resolve(None))
    return woken


async def within(loop: Loop, limit_s: float, pending: Pending[Any]) -> bool:
    """Wait for it, but no longer than the limit. Returns whether it is done."""
    if not pending.is_done:
        woken: Pending[None] = Pending(loop)
        timer = loop.call_later(max(limit_s, 0), lambda: woken.resolve(None))
        pending.when_done(lambda: woken.resolve(None))
        await woken
        timer.cancel()
    return pending.is_done
