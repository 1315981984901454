"""Verification for the console. It runs in a process of its own, so that pages stay quick meanwhile.

Once the ledger is known to be damaged, only a later verification that passes clears the alarm.
"""

import json
import subprocess
import sys
import threading
import time
from typing import Any

from sayso.errors import Tampered

_COMMAND = [sys.executable, "-P", "-m", "sayso", "ledger", "verify", "--json"]


class Verification:
    """`result` is what `sayso ledger verify --json` last printed, with `at`: when it began."""

    def __init__(self) -> None:
        self.running = False
        self.result: dict[str, Any] = {}

    def start(self) -> None:
        """Begin a verification, unless one is running."""
        if not self.running:
            self.running = True
            threading.Thread(target=self._verify, daemon=True).start()

    def note_damage(self, error: Tampered) -> None:
        """Raise the alarm for damage that a page came across."""
        if self.result.get("status") != "tampered":
            found = {"status": "tampered", "reason": error.reason, "entry": error.entry}
            self.result = {"at": time.time(), **found}

    def _verify(self) -> None:
        began = time.time()
        try:
            done = subprocess.run(_COMMAND, capture_output=True, text=True)
            result = {"status": "unverified", "reason": done.stderr.strip()[-500:]}
            if done.stdout:
                result = json.loads(done.stdout)
            is_alarmed = self.result.get("status") == "tampered"
            clears_alarm = result["status"] == "verified" and began > self.result.get("at", 0)
            if not is_alarmed or clears_alarm or result["status"] == "tampered":
                self.result = {"at": began, **result}
        finally:
            self.running = False
