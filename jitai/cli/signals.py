"""Convert termination signals to KeyboardInterrupt, so that a command's cleanup runs."""

import signal
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# SIGHUP is sent when the terminal closes. Windows does not have it.
TERMINATION_SIGNALS = [number for number in signal.Signals if number.name in ("SIGTERM", "SIGHUP")]
SIGNAL_EXIT_STATUS_BASE = 128


@contextmanager
def interrupt_on_termination() -> Iterator[None]:
    """Raise KeyboardInterrupt at the first signal. Ignore later ones, so that cleanup finishes.

    A command that does not handle the interrupt exits with 128 plus the signal's number.
    """
    received_signals: list[int] = []

    def handle_signal(number: int, _frame: object) -> None:
        if not received_signals:
            received_signals.append(number)
            raise KeyboardInterrupt

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in TERMINATION_SIGNALS:
                if signal.getsignal(number) == signal.SIG_DFL:  # `nohup` ignores SIGHUP.
                    stack.callback(signal.signal, number, signal.signal(number, handle_signal))
        try:
            yield
        except SystemExit as exit_request:
            if received_signals and exit_request.code == SIGNAL_EXIT_STATUS_BASE + signal.SIGINT:
                exit_request.code = SIGNAL_EXIT_STATUS_BASE + received_signals[0]
            raise
