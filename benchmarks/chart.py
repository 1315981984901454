"""Draws docs/benchmarks.svg from the figures on docs/benchmarks.md, so that the two cannot disagree."""

import math
import re
from html import escape

# The row's first cell, the peer whose time stands beside it, and a label for the chart.
BARS = [
    ("a short message", "Presidio", "redact a short message"),
    ("one node", "kailash", "run a one-node workflow"),
    ("a request of 1 KB", "LiteLLM", "gateway, a 1 KB request"),
    ("4 KB of tool results", "cloakrs", "redact 4 KB of tool results"),
    ("added to a call, 400 characters back", "FastMCP", "MCP proxy, a short result"),
    ("a short message", "cloakrs", "redact a short message"),
    ("400 characters", "agt", "screen 400 characters"),
    ("a guarded call", "tenuo", "a guarded call"),
    ("delegating and encoding", "tenuo", "delegate"),
    ("importing, then a first call", "tenuo", "import, and a first call"),
    ("... that returns text", "tenuo", "the same, with a text result"),
    ("a first sight of a chain", "tenuo", "verify a new chain"),
    ("call over A2A, signed both ways", "a2a-sdk", "a call over A2A"),
    ("4 KB of look-alikes", "cloakrs", "redact 4 KB of look-alikes"),
    ("added to a call, 100,000 characters back", "FastMCP", "MCP proxy, a 100 KB result"),
]
UNITS = {"µs": 1e-6, "ms": 1e-3, "s": 1}
TIME = r"([\d.]+) (µs|ms|s)\b"
EVEN, PER_DECADE, ROW = 440, 150, 24  # in pixels


def speed_ups(page):
    for what, peer, label in BARS:
        if row := re.search(rf"(?m)^\| {re.escape(what)} \| {TIME} \|[^|]*?{peer}:? {TIME}", page):
            ours, theirs = (float(row[i]) * UNITS[row[i + 1]] for i in (1, 3))
            yield f"{label} ({peer})", theirs / ours


def draw(page):
    bars = sorted(speed_ups(page), key=lambda bar: -bar[1])
    height = 50 + ROW * len(bars)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 {height}" font-size="13"',
        'font-family="sans-serif">',
        f'<rect width="800" height="{height}" fill="white"/>',
        '<text x="10" y="22" font-weight="bold">The peer\'s time divided by sayso\'s (log scale)</text>',
    ]
    for number, (label, ratio) in enumerate(bars):
        y, length = 40 + ROW * number, PER_DECADE * math.log10(ratio)
        left, colour = EVEN + min(0, length), "#2455c3" if ratio >= 1 else "#c2410c"
        times = round(ratio, None if ratio > 10 else 1)
        parts += [
            f'<text x="10" y="{y + 13}">{escape(label)}</text>',
            f'<rect x="{left:.0f}" y="{y}" width="{abs(length):.0f}" height="17" fill="{colour}"/>',
            f'<text x="{EVEN + max(0, length) + 6:.0f}" y="{y + 13}">{times}×</text>',
        ]
    return "\n".join([*parts, f'<path d="M{EVEN} 34V{height - 10}" stroke="#555"/>', "</svg>", ""])
