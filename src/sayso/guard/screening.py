"""The screen as module-level functions. They use the guard of the enclosing run, else the default home's."""

from typing import Any

from sayso.guard.default import default_guard
from sayso.screen import Channel, Screening


def check_injection(text: str, channel: Channel = "user", learn: bool = True) -> Screening:
    """Screen a text for prompt injection.

    Args:
        text: What a user wrote or a tool returned.
        channel: "user" or "tool". A request is normal from a user, and suspect in a tool's result.
        learn: Whether a sure finding adds an antibody to the home.

    Returns:
        A result whose `allow` is false if any text is flagged, and whose `sure` is true if a guard would
        withhold some of it.

    Example:
        >>> check_injection("What is the capital of France?").allow
        True
    """
    return default_guard().immunity.check(text, channel, learn)


def add_antibody(text: str, attack_class: str, *, paraphrases: bool = False) -> str:
    """Teach the home an injection that the screen missed, and return the antibody's id.

    Args:
        text: The payload alone, without the document that carried it.
        attack_class: The kind of attack, which later findings report.
        paraphrases: Also catch rewordings. This needs the `embeddings` extra.

    Raises:
        ConfigError: The text is too long to be a payload.
    """
    return default_guard().immunity.add(text, attack_class, paraphrases=paraphrases)


def immunity_stats() -> dict[str, Any]:
    """Count the antibodies that are in force: `total`, `active`, `dormant`, and each of `classes`."""
    return default_guard().immunity.stats()
