"""An approval from a phone.

The shared console runs in a process of its own, and an agent waits in this one. The time runs from sending
the signed answer to the start of the agent's tool, over loopback. The passkey is in software. Each call has
waited for over a second, by when the agent looks at the ledger least often.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from statistics import median
from unittest import mock

import httpx

from benchmarks.harness import Row, duration, on_postgres
from sayso import Grant, Guard, Identity
from sayso.home import Home
from sayso.oversight.people import People, sign_invitation
from tests.console.device import Phone

CALLS = 10


def time_approvals(guard, root, phone):
    bot = Identity.generate("bot")
    grant = Grant.issue(root, to=bot.public, ttl="1h", tools=["pay"], approval=["pay"])
    started = []
    pay = guard.tool(lambda amount: started.append(time.perf_counter()), name="pay")

    def agent(amount):
        with guard.acting(bot, grant, wait="60s"):
            pay(amount)

    with ThreadPoolExecutor() as pool:
        for number in range(CALLS):
            call = pool.submit(agent, number)
            time.sleep(1.5 + 0.25 * number / CALLS)  # so that answers fall all over the agent's pause
            [held] = guard.pending()
            form = phone.signed_form({"id": held.id, "answer": "approved"})
            sent = time.perf_counter()
            phone.client.post("/approvals", data=form).raise_for_status()
            call.result()
            yield started[-1] - sent


def measure():
    root = Identity.generate("alice")
    Home().trust(root.public)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    origin = f"http://localhost:{port}"
    command = [sys.executable, "-m", "sayso", "console", "--shared", "--url", origin, "--port", port]
    with Guard() as guard, httpx.Client(base_url=origin, trust_env=False, timeout=60) as client:
        people = People(guard.recorder)
        token, link = sign_invitation(root, people.roster(), "bea", "approver", origin, time.time(), 600)
        people.invite(token)
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as console:
            try:
                console.stdout.readline()
                phone = Phone(client, origin)
                phone.enrol(link).raise_for_status()
                return list(time_approvals(guard, root, phone))
            finally:
                console.terminate()


def run():
    for store, on_store in (("SQLite", nullcontext), ("PostgreSQL", on_postgres)):
        with tempfile.TemporaryDirectory() as home, mock.patch.dict(os.environ, SAYSO_HOME=home), on_store():
            times = measure()
        figure = f"{duration(median(times))} (the slowest of {CALLS}: {duration(max(times))})"
        yield Row(f"{store}: an approval reaches a waiting agent", figure, "", "1 s", max(times) <= 1)
