"""Model calls as guarded calls, with pinned sampling, redacted prompts and metered spend.

One request goes through these files:
1. `egress` decides whether a caught request is for a model (`endpoints`), and which run it belongs to.
2. `exchange` redacts it (`masking`), pins it (`pinning`), and reserves its worst case (`meter`, `prices`).
   If other calls' reservations are in its way, it waits in a `waiting_line`.
3. `httpx_transport` sends it, and `answer` and `replies` read what comes back.
4. `settlement` records the outcome and the real cost.

A refused request is never sent.
"""
