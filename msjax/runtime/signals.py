"""Optional handlers for SIGINT and SIGTERM, which let training save a checkpoint before it stops.

The command line installs them with `handle_stop_signals`. Library code calls only
`defer_stop_signals`, which has no effect without them.
"""

import contextlib
import contextvars
import dataclasses
import signal
import threading
from collections.abc import Iterator
from types import FrameType

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


class SignalInterrupt(KeyboardInterrupt):
    """SIGINT or SIGTERM has stopped the program.

    Attributes:
        signal: The signal number.
    """

    def __init__(self, signal_number: int) -> None:
        """Records the number of the signal."""
        super().__init__()
        self.signal = signal_number


@dataclasses.dataclass
class StopRequest:
    """A deferred signal.

    Attributes:
        signal_number: The last signal that was received, or 0.
    """

    signal_number: int = 0


class _StopHandler:
    """Raises `SignalInterrupt`, or records the signal in `request` if that is set."""

    request: StopRequest | None = None

    def __call__(self, signal_number: int, frame: FrameType | None) -> None:
        # A second SIGINT raises, but a second SIGTERM stays deferred: a job scheduler and a launch
        # script may each send one, which must not interrupt a checkpoint save.
        if self.request is None or self.request.signal_number == signal_number == signal.SIGINT:
            raise SignalInterrupt(signal_number)
        self.request.signal_number = signal_number


_active_handler = contextvars.ContextVar[_StopHandler | None]("stop_handler", default=None)


@contextlib.contextmanager
def handle_stop_signals() -> Iterator[None]:
    """Converts both signals into `SignalInterrupt`, so that temporary files and locks are released.

    It has no effect outside the main thread, since only that thread can install signal handlers.
    """
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    handler = _StopHandler()
    previous_handlers = {number: signal.signal(number, handler) for number in _STOP_SIGNALS}
    try:
        with _active_handler.set(handler):
            yield
    finally:
        for number, previous_handler in previous_handlers.items():
            signal.signal(number, previous_handler or signal.SIG_DFL)


@contextlib.contextmanager
def defer_stop_signals() -> Iterator[StopRequest]:
    """Yields a request that records a signal instead of raising. A second SIGINT still raises.

    Outside `handle_stop_signals`, `signal_number` stays 0 and signals behave as usual.
    """
    request, handler = StopRequest(), _active_handler.get()
    if handler is None:
        yield request
        return
    previous_request, handler.request = handler.request, request
    try:
        yield request
    finally:
        handler.request = previous_request
