"""Numba compilation for the loops that run on every response.

Their arrays are so small that NumPy's call overhead would exceed the arithmetic.
"""

from collections.abc import Callable
from typing import Any

from numba import njit


def compile_eagerly[Loop: Callable[..., object]](signature: str) -> Callable[[Loop], Loop]:
    """Return a decorator that compiles a function for the numba `signature` at import time.

    No response then waits for compilation. Global constants are frozen at that time too.
    """

    def compile_loop(loop: Any) -> Any:
        try:
            return njit(signature, cache=True, error_model="numpy")(loop)
        except RuntimeError:  # A read-only cache directory must not block responses.
            return njit(signature, error_model="numpy")(loop)

    return compile_loop
