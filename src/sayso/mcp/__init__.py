"""The Model Context Protocol: a proxy that governs any server, and a `server` of sayso's own tools.

The proxy has three layers:
- A transport moves bytes: `stdio`, `bridge` (stdio to HTTP) or `listener` (HTTP to HTTP).
- A `relay` follows one client's `messages`, and matches answers to requests.
- The `gate` turns calls into requests to the pipeline, and screens what comes back.

No tool call reaches the server unless the pipeline has admitted it.
"""
