"""Entries that wait for PostgreSQL go in batches, and each thread gets its own answer or a refusal."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

from sayso.ledger import postgres_appends
from sayso.ledger.postgres_appends import Append, AppendQueue


class SlowServer:
    def __init__(self):
        self.batches = []
        self.may_answer = threading.Event()
        self.queue = AppendQueue()

    def send(self, batch):
        self.batches.append(batch)
        self.may_answer.wait()
        for append in batch:
            append.answer(append.size)

    def append(self, size):
        append = Append(b"{}", b"", b"x" * size, 0, None, waits_for_outcomes=False)
        return append.index() if self.queue.deliver(append, self.send) else None

    def occupy_every_sender(self, pool):
        for count in (1, 2):
            pool.submit(self.append, 0)
            while len(self.batches) < count:
                time.sleep(0.001)


def test_more_entries_than_fit_in_a_batch_are_all_answered():
    server = SlowServer()
    with ThreadPoolExecutor(152) as pool:
        server.occupy_every_sender(pool)
        answers = pool.map(server.append, range(150))
        time.sleep(0.1)
        server.may_answer.set()
        assert list(answers) == list(range(150))
    assert sum(map(len, server.batches)) == 152
    assert 1 < max(map(len, server.batches)) <= 64


def test_an_entry_that_waits_too_long_is_never_sent(monkeypatch):
    monkeypatch.setattr(postgres_appends, "PATIENCE", 0.02)
    server = SlowServer()
    with ThreadPoolExecutor() as pool:
        server.occupy_every_sender(pool)
        late = server.append(5)
        server.may_answer.set()
    assert late is None
    assert server.append(6) == 6
    assert [append.size for batch in server.batches for append in batch] == [0, 0, 6]
