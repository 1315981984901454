"""Whether a call gets slower as a service gains users.

Two SQLite ledgers first take 100,000 calls each, under a daily budget and a daily budget for each user. One
has a single user, and in the other each call is a new user's. Then they take turns at timed rounds. A turn of
a conversation is a run with a few calls, by a user who is picked at random. The figure is the median ratio
of CPU time, sealing included. Nothing waits for the disk, which would hide the difference.
"""

import random
import statistics
import tempfile
from pathlib import Path

from benchmarks.harness import Row, cpu_time, duration
from sayso import Grant, Guard, Identity

USERS = 100_000
CALLS_A_ROUND = 2000
ROUNDS = 9
HUMAN, AGENT = map(Identity.generate, ("human", "agent"))


class Service:
    def __init__(self, home, users):
        self.users = users
        self.chance = random.Random(0)
        self.guard = Guard(home, roots=[HUMAN.public], durability="process")
        self.credit = self.guard.tool(lambda usd: 1, name="credit", cost={"usd": "usd"})
        budgets = {"budget": {"usd": "1000000/day"}, "per_user": {"usd": "1000000/day"}}
        self.grant = Grant.issue(HUMAN, to=AGENT.public, ttl="1d", tools=["credit"], **budgets)
        for number in range(USERS):
            self.serve(number % users, calls=1)
        self.guard.ledger.checkpoint()

    def serve(self, user, calls):
        with self.guard.acting(AGENT, self.grant, user=f"customer-{user}"):
            for _ in range(calls):
                self.credit(1)

    def time_of_a_call(self, calls):
        def turn(_):
            self.serve(self.chance.randrange(self.users), calls)

        return cpu_time(turn, CALLS_A_ROUND // calls, rounds=1, finish=self.guard.ledger.checkpoint) / calls


def run():
    with tempfile.TemporaryDirectory() as base:
        one = Service(Path(base, "one"), 1)
        many = Service(Path(base, "many"), USERS)
        for calls in (1, 5):
            pairs = [(one.time_of_a_call(calls), many.time_of_a_call(calls)) for _ in range(ROUNDS)]
            ratio = statistics.median(crowded / alone for alone, crowded in pairs)
            alone, crowded = map(statistics.median, zip(*pairs, strict=True))
            yield Row(
                f"a call among {USERS:,} users, {calls} to a run",
                duration(crowded),
                f"with one user: {duration(alone)} ({ratio:.2f}x)",
                "at most 1.10x",
                ratio <= 1.1,
            )
        one.guard.close()
        many.guard.close()
