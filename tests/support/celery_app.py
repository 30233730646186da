"""A small Celery application. Run as a module, with the arguments of `make_app`, it is a worker."""

import sys
from pathlib import Path

from celery import Celery
from kombu import Exchange, Queue

from tests.support.waiting import PATIENCE_S, eventually


def make_app(urls: str, queue: str, journal: str, queue_type: str = "classic") -> Celery:
    """`urls` is a failover list. Each `note` task adds a line to the file `journal` as it starts."""
    app = Celery(broker=urls, backend="rpc://", set_as_current=False)
    app.conf.update(
        broker_transport_options={"confirm_publish": True},
        task_queues=[_task_queue(queue, queue_type)],
        task_default_queue=queue,
        task_acks_late=True,
        worker_concurrency=1,
        worker_prefetch_multiplier=1,
    )

    @app.task(name="add", shared=False)
    def add(x: int, y: int) -> int:
        return x + y

    @app.task(name="note", shared=False, bind=True)
    def note(task, label: str, gate: str | None = None) -> bool:
        """With `gate`, runs until that file exists. Returns whether this was a redelivery."""
        with Path(journal).open("a") as lines:
            print(label, file=lines)
        if gate:
            eventually(Path(gate).exists, patience_s=4 * PATIENCE_S)
        return task.request.delivery_info["redelivered"]

    return app


def _task_queue(name: str, queue_type: str) -> Queue:
    if queue_type == "classic":
        return Queue(name, Exchange(name), name, max_priority=9)
    # Celery leaves delays to the broker only for a quorum queue behind a topic exchange.
    return Queue(name, Exchange(name, "topic"), name, queue_arguments={"x-queue-type": queue_type})


if __name__ == "__main__":
    urls, queue, journal, queue_type = sys.argv[1:]
    # Mingling waits a fixed second for other workers.
    options = ["--hostname", f"{queue}@test", "--loglevel", "INFO", "--without-mingle"]
    make_app(urls, queue, journal, queue_type).worker_main(["worker", *options])
