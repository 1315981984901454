"""Keys, a policy and calls that several targets use in their seeds."""

import hashlib
import json

from benchmarks.harness import PROJECT
from sayso.authority.keys import Identity

NOW = 1_800_000_000
EXAMPLES = PROJECT / "examples"
FIXTURES = PROJECT / "tests" / "fixtures"
ALICE, BOT = (Identity(hashlib.sha256(name.encode()).digest(), name) for name in ("alice", "bot"))
POLICY = b"""ttl = "8h"
rate = "10/5m"
depth = 3
hosts = ["api.example.com", "*.internal.example:8080"]
models = ["gpt*"]
windows = [{ days = "mon-sun", hours = "00:00-23:59", zone = "Europe/Paris" }]
budget = { usd = 100.5, calls = 500 }
[tools.pay]
cost = { usd = "amount" }
once = ["to"]
args.amount = { min = 0, max = 50 }
args.to = { matches = "[a-z]+", none_of = ["eve"] }
args."items.*.kind" = { one_of = ["mug", 1, true] }
args.url = { hosts = ["api.example.com"] }
args.path = { under = "/srv/files" }
approval = { above = { amount = 25 } }
[tools."get_*"]
effect = "read"
trusted = ["id"]
"""
ARGUMENTS = {"amount": 40, "to": "jo", "items": [{"kind": "mug"}], "url": "https://api.example.com/a"}
ARGUMENTS |= {"path": "/srv/files/a"}
CHAT_CALL = {"id": "1", "type": "function", "function": {"name": "pay", "arguments": json.dumps(ARGUMENTS)}}
TOOL_USE = {"type": "tool_use", "id": "1", "name": "pay", "input": ARGUMENTS}
FUNCTION_CALL = {"type": "function_call", "call_id": "1", "name": "get_order", "arguments": "{}"}
