import signal
import time
from contextlib import closing

from batchwright.work.guarded import LocalWorkers, restart_clock


def seconds_left_after_a_restart():
    time.sleep(0.3)
    before = signal.getitimer(signal.ITIMER_REAL)[0]
    restart_clock()
    return before, signal.getitimer(signal.ITIMER_REAL)[0]


def test_a_call_can_restart_its_clock_and_no_other_process_has_one():
    with closing(LocalWorkers(1, 60)) as workers:
        calls = [seconds_left_after_a_restart]
        ((before, after),) = workers.result(calls, workers.submit(calls)).outcomes
    assert 0 < before < after <= 60
    restart_clock()
    assert signal.alarm(0) == 0
