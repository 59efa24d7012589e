"""Periodic job execution with APScheduler. Each job looks up for itself what work is due."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

from apscheduler.executors.pool import ThreadPoolExecutor
from apscheduler.schedulers.background import BackgroundScheduler
from apscheduler.triggers.interval import IntervalTrigger


@dataclass(frozen=True)
class PeriodicJob:
    """A function that is called every `interval_seconds`."""

    name: str
    run: Callable[[], object]
    interval_seconds: float
    # If a run is still in progress, the next tick starts another, up to this many.
    max_concurrency: int = 1


class _SkippingTrigger(IntervalTrigger):  # type: ignore[misc]
    """Skips missed runs in constant time.

    APScheduler lists every missed run before it coalesces them: 13 million for a 0.2 s interval
    after a clock jump of 30 days.
    """

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        next_time: datetime = super().get_next_fire_time(previous_fire_time, now)
        return next_time if next_time > now else now + self.interval


@contextmanager
def run_periodic_jobs(jobs: Sequence[PeriodicJob]) -> Iterator[None]:
    """Run `jobs` in background threads for the duration of the context.

    Each job has its own thread capacity, so a slow job does not delay the others.
    """
    scheduler = BackgroundScheduler(
        timezone=UTC,
        executors={"default": ThreadPoolExecutor(sum(job.max_concurrency for job in jobs))},
        job_defaults={"coalesce": True, "misfire_grace_time": None},
    )
    for job in jobs:
        scheduler.add_job(
            job.run,
            _SkippingTrigger(seconds=job.interval_seconds, timezone=UTC),
            name=job.name,
            max_instances=job.max_concurrency,
            next_run_time=datetime.now(UTC),
        )
    stop_event = threading.Event()
    clock_monitor = threading.Thread(
        target=_reschedule_after_clock_regression, args=(scheduler, stop_event), daemon=True
    )
    scheduler.start()
    clock_monitor.start()
    try:
        yield
    finally:
        stop_event.set()
        clock_monitor.join()
        scheduler.shutdown()


def _reschedule_after_clock_regression(
    scheduler: BackgroundScheduler, stop_event: threading.Event
) -> None:
    """Reschedule jobs when the system clock is set back.

    APScheduler uses the wall clock, so after a step back of one hour no job would run for an hour.
    """
    while not stop_event.wait(1):
        for job in scheduler.get_jobs():
            if job.next_run_time > datetime.now(UTC) + job.trigger.interval:
                job.modify(next_run_time=datetime.now(UTC))
