"""Model calls as guarded calls, with pinned sampling, redacted prompts and metered spend.

One request goes through these files:
1. `egress` decides whether a caught request is for a model (`endpoints`), and which run it belongs to.
2. `exchange` redacts it (`masking`), pins it (`pinning`), and finds its worst case (`meter`, `prices`).
3. `admission` reserves that. If other calls' reservations are in its way, it waits in a `waiting_line`.
4. `httpx_transport` sends it, and `answer` and `replies` read what comes back.
5. `settlement` records the outcome and the real cost, also for a response that is left `unclosed`.

A refused request is never sent.
"""
