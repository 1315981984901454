"""Guards on one ledger share the thread that has it timestamped."""

import gc
import threading
import weakref

from sayso import Guard


def test_dropped_guards_leave_no_thread_and_closing_one_still_stamps(tsa):
    with Guard(tsa=tsa.url) as first:
        first.recorder.record("note")
        threads = threading.active_count()
        others = weakref.WeakSet(Guard(tsa=tsa.url) for _ in range(20))
        assert threading.active_count() <= threads
        gc.collect()
        assert not others
        Guard(tsa=tsa.url).close()
        assert len(tsa.queries) == 1
        first.recorder.record("note")
    assert len(tsa.queries) == 2
