"""On an event loop, a call that waits for the disk holds up no other stream, and is not sent before then."""

import asyncio
import threading

import pytest

from sayso.ledger.store import Unavailable
from tests.mcp.test_relay import CAUTIOUS, Proxy, line, said

pytestmark = pytest.mark.anyio


def call(id, name):
    return line(id=id, method="tools/call", params={"name": name, "arguments": {}})


class SlowDisk:
    def __init__(self, store, monkeypatch):
        self.is_flushing = threading.Event()
        self.may_finish = threading.Event()
        self.failure = None
        self._flush = store.flush
        monkeypatch.setattr(store, "flush", self.flush)

    def flush(self, entry):
        self.is_flushing.set()
        assert self.may_finish.wait(10)
        if self.failure:
            raise self.failure
        self._flush(entry)


@pytest.fixture
def proxy(policy, monkeypatch):
    made = Proxy(policy(CAUTIOUS))
    made.client(call(1, "read"))
    made.disk = SlowDisk(made.guard.ledger.store, monkeypatch)
    yield made
    made.disk.failure = None
    made.disk.may_finish.set()
    made.guard.close()


async def begin_write(proxy):
    write = asyncio.create_task(proxy.relay.from_client_async(call(2, "send")))
    assert await asyncio.to_thread(proxy.disk.is_flushing.wait, 10)
    return write


async def test_answers_pass_while_a_write_waits_for_the_disk(proxy):
    write = await begin_write(proxy)
    assert proxy.server(id=1, result=said("hello"))["result"] == said("hello")
    twin = await proxy.relay.from_client_async(line(id=2, method="ping"))
    assert twin.to_server is None
    assert b"still in use" in twin.to_client.line
    assert not write.done()

    proxy.disk.may_finish.set()
    assert (await write).to_server.line == call(2, "send")
    assert proxy.server(id=2, result=said("sent"))["result"] == said("sent")
    assert proxy.recorded("outcome") == ["ok", "ok"]


async def test_a_write_is_not_sent_if_the_flush_fails(proxy):
    write = await begin_write(proxy)
    proxy.disk.failure = Unavailable("the disk is full")
    proxy.disk.may_finish.set()
    step = await write
    assert step.to_server is None
    assert b"ledger_unavailable" in step.to_client.line
    assert 2 not in proxy.relay.pending
