import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from msjax.runtime import signals


def get_handlers():
    return signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_signal_raises_and_previous_handlers_are_restored(signal_number):
    expected_handlers = get_handlers()
    with signals.handle_stop_signals():
        with signals.defer_stop_signals():
            pass
        with pytest.raises(signals.SignalInterrupt) as caught:
            signal.raise_signal(signal_number)
    assert caught.value.signal == signal_number
    assert get_handlers() == expected_handlers


def test_only_a_second_sigint_raises_while_signals_are_deferred():
    with signals.handle_stop_signals(), signals.defer_stop_signals() as request:
        for signal_number in (signal.SIGTERM, signal.SIGTERM, signal.SIGINT):
            signal.raise_signal(signal_number)
            assert request.signal_number == signal_number
        with pytest.raises(signals.SignalInterrupt):
            signal.raise_signal(signal.SIGINT)


def test_handlers_are_unchanged_outside_main_thread():
    def get_handlers_in_context():
        with signals.handle_stop_signals(), signals.defer_stop_signals():
            return get_handlers()

    with ThreadPoolExecutor(1) as executor:
        assert executor.submit(get_handlers_in_context).result() == get_handlers()
