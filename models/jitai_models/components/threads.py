"""Single-threaded numerics for refits.

Multithreaded sums are added in a varying order, so a version could not be reproduced exactly.
"""

from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401 (its BLAS must be loaded before the libraries are listed)
from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)


def limit_to_one_thread() -> AbstractContextManager[Any]:
    """Return a context manager that limits BLAS and OpenMP to one thread."""
    limiter: AbstractContextManager[Any] = _get_controller().limit(limits=1)
    return limiter
