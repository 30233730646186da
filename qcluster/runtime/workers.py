"""Threads for the loop's blocking jobs: one for each worker name."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable
from typing import Any

import trio

from qcluster.loop.loop import Job


class Workers:
    """The threads are daemons, so a hung disk cannot keep the process from ending."""

    def __init__(self, finish: Callable[[Job, Any], None], fail: Callable[[BaseException], None]) -> None:
        self._finish = finish
        self._fail = fail
        self._token = trio.lowlevel.current_trio_token()
        self._queues: dict[str, queue.SimpleQueue[Job | None]] = {}

    def submit(self, job: Job) -> None:
        if job.worker not in self._queues:
            jobs = self._queues[job.worker] = queue.SimpleQueue()
            threading.Thread(target=self._work, args=(jobs,), name=job.worker, daemon=True).start()
        self._queues[job.worker].put(job)

    def stop(self) -> None:
        for jobs in self._queues.values():
            jobs.put(None)

    def _work(self, jobs: queue.SimpleQueue[Job | None]) -> None:
        try:
            while (job := jobs.get()) is not None:
                try:
                    result = job.work()
                except BaseException as error:
                    self._token.run_sync_soon(self._fail, error)
                    return
                self._token.run_sync_soon(self._deliver, job, result)
        except trio.RunFinishedError:
            pass

    def _deliver(self, job: Job, result: object) -> None:
        # An exception here would be reported as a fault of trio's.
        try:
            self._finish(job, result)
        except BaseException as error:
            self._fail(error)
