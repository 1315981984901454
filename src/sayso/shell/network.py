"""Turn the many ways to name a host on a command line into `download` and `send` effects."""

import posixpath
import re

from sayso.shell.effects import DOWNLOADED, is_known
from sayso.shell.state import Shell

_SCP_STYLE = re.compile(r"((?:[^/@:]+@)?(?:\[[^\]]+\]|[^/:]+)):")
_ADDRESS = re.compile(
    r"(?!file:|sqlite)[a-z][a-z0-9+]*://[^/\s]\S*|"  # a URL
    r"([\w-]+\.){2,}(com|net|org|io|dev|cloud|internal):\d+|(\d+\.){3}\d+:\d+|"  # a host and a port
    r"\w+@([\w-]+\.)+[a-z]+:\S*"  # as scp writes it
)
_THIS_MACHINE = re.compile(r"([\w+]+://)?([^/@]*@)?(localhost|127\.0\.0\.1|0\.0\.0\.0|\[::1\])(:\d+)?(/|$)")


def remote_url(word: str) -> str | None:
    """The URL that a word such as `https://host/x` or `me@host:x` names, or None for a local path."""
    if "://" in word:
        return None if word.startswith("file:") else word
    match = _SCP_STYLE.match(word)
    return f"ssh://{match[1]}" if match else None


def reach_addresses_among(shell: Shell, words: list[str]) -> None:
    """For a program that nobody described: it may send to any other machine that its arguments name."""
    for word in words:
        address = re.sub(r"^--[\w-]+=", "", word[:2000])
        if _ADDRESS.fullmatch(address) and not _THIS_MACHINE.match(address):
            reach(shell, address, sends=True)


def reach(shell: Shell, address: str, *, sends: bool) -> None:
    """Record that a host is reached. An address with unknown parts may carry data, so it counts as sent."""
    if address.lower().startswith("file:"):
        shell.touch("write" if sends else "read", re.sub(r"(?i)^file:(//(localhost)?)?", "", address))
        return
    if re.match(r":\d+(/|$)", address):  # a port alone means this machine
        address = f"localhost{address}"
    url = address if "://" in address else f"http://{address}"
    shell.add("send" if sends or not is_known(url) else "download", url)
    if not sends:  # the name that it gets if it is saved
        shell.files[shell.place(posixpath.basename(url.partition("?")[0]) or "index.html")] = DOWNLOADED
