"""Runs long computations in a subprocess, because a thread would delay responses and sending."""

import logging
import multiprocessing
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from datetime import datetime, timedelta
from functools import cache
from logging.handlers import QueueHandler
from queue import SimpleQueue

from threadpoolctl import threadpool_limits

from jitai.context.application import ApplicationContext
from jitai.core.encryption import FieldCipher
from jitai.store import Database

Task = Callable[[ApplicationContext], None]
TaskRunner = Callable[[ApplicationContext, Task], None]


def run_inline(context: ApplicationContext, task: Task) -> None:
    """Run `task` in the calling thread."""
    task(context)


@contextmanager
def create_subprocess_runner() -> Iterator[TaskRunner]:
    """Yield a runner that executes tasks in a subprocess of its own.

    The subprocess starts with the first task, and is restarted if it has died.
    """
    pool = _create_pool()

    def run_task(context: ApplicationContext, task: Task) -> None:
        nonlocal pool
        url = context.database.engine.url.render_as_string(hide_password=False)
        arguments = context.cipher, context.public_url, context.clock(), context.cluster
        try:
            pool.submit(os.getpid).result()
        except BrokenProcessPool:
            pool = _create_pool()
        for record in pool.submit(_run_task, task, url, *arguments).result():
            logging.getLogger(record.name).handle(record)

    try:
        yield run_task
    finally:
        pool.shutdown()


def run_in_subprocess(context: ApplicationContext, task: Task) -> None:
    """Run `task` in a new subprocess, whose memory is released when the task ends."""
    with create_subprocess_runner() as run_task:
        run_task(context, task)


def _create_pool() -> ProcessPoolExecutor:
    # loky's reusable executor is a singleton, but runners must not share or stop each other's.
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _bind_to_parent)


def _bind_to_parent() -> None:
    """Ignore stop signals, which the parent handles, and exit when the parent does."""
    parent = multiprocessing.parent_process()
    assert parent

    def exit_with_parent() -> None:
        parent.join()
        os._exit(1)

    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_IGN)
    threading.Thread(target=exit_with_parent, daemon=True).start()


_open_database = cache(Database)


def _run_task(
    task: Task, url: str, cipher: FieldCipher, public_url: str, now: datetime, cluster: str | None
) -> list[logging.LogRecord]:
    """Run `task` and return its log records, which the parent emits in its own format."""
    log_queue = SimpleQueue[logging.LogRecord]()
    logging.basicConfig(handlers=[QueueHandler(log_queue)], format="%(message)s", force=True)
    start_time = time.monotonic()

    def get_time() -> datetime:
        return now + timedelta(seconds=time.monotonic() - start_time)

    # Use one core, so that the others stay available for responses.
    with threadpool_limits(1):
        task(ApplicationContext(_open_database(url), cipher, public_url, get_time, cluster=cluster))
    return [log_queue.get() for _ in range(log_queue.qsize())]
