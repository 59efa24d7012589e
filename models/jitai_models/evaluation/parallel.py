"""Parallel execution of independent tasks, with results that do not depend on the core count."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

type ProgressWrapper = Callable[[Sequence[Any]], Iterable[Any]]


def run_tasks[Key](
    tasks: Mapping[Key, Callable[[], Any]], jobs: int | None, progress: ProgressWrapper
) -> dict[Key, Any]:
    """Run `tasks` in `jobs` processes (None for all cores), and return their results by key.

    Tasks start in order, so list the longest first. `progress` wraps the keys, as `tqdm` does.
    """
    parallel = Parallel(jobs or -1, return_as="generator_unordered", batch_size=1)
    completed = parallel(delayed(_run_on_one_thread)(key, task) for key, task in tasks.items())
    results = dict(result for _, result in zip(progress(list(tasks)), completed, strict=True))
    return {key: results[key] for key in tasks}


def _run_on_one_thread[Key](key: Key, task: Callable[[], Any]) -> tuple[Key, Any]:
    # The last digits of a sum depend on how it is split across threads.
    with threadpool_limits(1):
        return key, task()
