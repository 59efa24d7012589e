"""Runs joblib's parallel work on a Dask cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from joblib import parallel_config
lazy from distributed import Client

from jitai.core.errors import InputError

CONNECT_TIMEOUT_SECONDS = 10


@contextmanager
def use_cluster(address: str | None) -> Iterator[None]:
    """Route this thread's joblib work to the Dask scheduler at `address`.

    If `address` is None, the work runs locally. Raise InputError if Dask is not installed, or if
    the cluster is unreachable or has no workers.
    """
    if address is None:
        yield
        return
    try:
        client_class: Any = Client  # The first use resolves the lazy import.
    except ImportError:
        raise InputError("A cluster needs the extra: install jitai[cluster]") from None
    try:
        client = client_class(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"The Dask cluster at {address} can't be reached: {error}") from None
    with client:
        if not client.nthreads():
            raise InputError(f"The Dask cluster at {address} has no workers.")
        with parallel_config(backend="dask", client=client, n_jobs=-1):
            yield
