"""Turn the many ways to name a host on a command line into `download` and `send` effects."""

import posixpath
import re

from sayso.shell.effects import DOWNLOADED, is_known
from sayso.shell.state import Shell

_SCP_STYLE = re.compile(r"((?:[^/@:]+@)?(?:\[[^\]]+\]|[^/:]+)):")


def remote_url(word: str) -> str | None:
    """The URL that a word such as `https://host/x` or `me@host:x` names, or None for a local path."""
    if "://" in word:
        return None if word.startswith("file:") else word
    match = _SCP_STYLE.match(word)
    return f"ssh://{match[1]}" if match else None


def reach(shell: Shell, address: str, *, sends: bool) -> None:
    """Record that a host is reached. An address with unknown parts may carry data, so it counts as sent."""
    if address.lower().startswith("file:"):
        shell.touch("write" if sends else "read", re.sub(r"(?i)^file:(//(localhost)?)?", "", address))
        return
    url = address if "://" in address else f"http://{address}"
    shell.add("send" if sends or not is_known(url) else "download", url)
    if not sends:  # the name that it gets if it is saved
        shell.files[shell.place(posixpath.basename(url.partition("?")[0]) or "index.html")] = DOWNLOADED
