import signal
import threading

import pytest

from branchworker.cli.stopping import StopSignals


@pytest.mark.timeout(20)
def test_a_signal_that_another_thread_receives_ends_the_wait_and_a_second_interrupts():
    with StopSignals() as stop:
        other = threading.Timer(0.05, signal.raise_signal, [signal.SIGTERM])
        other.start()
        stop.wait()
        other.join()
        with pytest.raises(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
