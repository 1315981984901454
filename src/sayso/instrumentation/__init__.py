"""Every patch that sayso makes to a thread, an event loop, an HTTP library or a framework.

Each patch is listed in docs/instrumentation.md, stacks with other libraries' patches in either order,
and can be removed.
"""

from sayso.instrumentation import http, patching, subagents, tasks, telemetry, threads, websockets

PATCHES = (
    *http.PATCHES,
    *websockets.PATCHES,
    *threads.PATCHES,
    *tasks.PATCHES,
    *telemetry.PATCHES,
    *subagents.PATCHES,
)


def instrument() -> None:
    """Install sayso's patches. A library that is not imported yet is patched when it is.

    Each run does this as it starts, unless its guard has `instrument=False`. Calling it again is harmless.
    """
    patching.install(PATCHES)


def uninstrument() -> None:
    """Remove sayso's patches, and leave other libraries' patches in place.

    Requests are then not checked, even in runs that are still open. The next run installs the patches again,
    unless its guard has `instrument=False`.
    """
    patching.remove_all()
