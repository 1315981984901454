"""Optional detectors for names and places in free text: a Hugging Face token classifier, and Presidio.

Their libraries are large and optional, so importing this module must not import them.
"""

import re
from typing import Any

from sayso.errors import ConfigError, needs_extra
from sayso.sanitize.deferred import regex
from sayso.sanitize.findings import Finding

# Other systems' labels in our words. A label that is not here is kept as it is.
_OUR_TYPES = {"PER": "PERSON", "LOC": "LOCATION", "BANK_NUMBER": "BANK_ACCOUNT", "SSN": "US_SSN"}
_OUR_TYPES |= {"EMAIL_ADDRESS": "EMAIL", "PHONE_NUMBER": "PHONE", "IBAN_CODE": "IBAN"}
# Models trained on news take many street names for people or companies.
_STREET = regex(
    r"\b(?:\d{1,5}[A-Za-z]?,? (?:[A-Z0-9][\w'.-]{0,24} ){1,4}(?:St(?:reet)?|R(?:oa)?d|Ave(?:nue)?|Lane"
    r"|Dr(?:ive)?|Boulevard|Blvd|Way|Court|Place|Square|Terrace)\b(?:,? (?:Apt\.?|Suite|Unit|Flat) \w{1,5})?"
    r"|(?:\d{1,4},? )?(?:[Rr]ue|Calle|Avenida|Rua|Via|Piazza)(?: d\w{1,4}| la){0,2}"
    r"(?: [A-ZÀ-Ý][\w-]{1,24}){1,3}(?:,? \d{1,4})?"
    r"|[A-ZÄÖÜ][\w-]{1,24}(?:stra(?:ße|sse|at)|str\.|weg|gasse|platz|allee|laan) \d{1,4}\w?)"
)
_HOUSE_BEFORE = regex(r"(?<![\w.,-])\d{1,5}[A-Za-z]?,? \Z")
_NUMBER_AFTER = regex(r",? (?:\d{1,3}[A-Za-z]?|\d{5}(?:-\d{4})?|[A-Z]{1,2}\d[A-Z\d]? \d[A-Z]{2})(?![\w-])")


def _our_type(label: str) -> str:
    label = re.sub("[^A-Z0-9]", "_", label.upper()).removeprefix("PRIVATE_").removeprefix("US_")
    return _OUR_TYPES.get(label, label)


def _with_its_numbers(text: str, place: Finding) -> Finding:
    """Widen a place to an address if a house number or a postcode is beside it. Most models miss those."""
    before = _HOUSE_BEFORE.search(text, max(place.start - 8, 0), place.start)
    after = _NUMBER_AFTER.match(text, place.end)
    if not before and not after:
        return place
    start = before.start() if before else place.start
    end = after.end() if after else place.end
    return Finding(start, end, "ADDRESS")


class NameDetector:
    """A detector of PERSON, LOCATION and ADDRESS that runs a token classifier. It needs the `names` extra.

    Args:
        model: The model's name on the Hugging Face hub, or its folder. A named model is downloaded once.
        threshold: The lowest score, from 0 to 1, that counts as a finding.

    Raises:
        ConfigError: The extra is not installed, or the model cannot be loaded.
    """

    def __init__(self, model: str = "dslim/bert-base-NER", *, threshold: float = 0.5) -> None:
        with needs_extra("names"):
            import torch  # noqa: F401  (transformers imports without it, and fails later)
            from transformers import pipeline
        try:
            # With a stride, a long text is read in overlapping windows instead of being cut short.
            self._classify: Any = pipeline(
                "token-classification",
                model=model,
                aggregation_strategy="first",
                ignore_labels=["O", "ORG", "MISC"],
                stride=64,
            )
        except (OSError, ValueError) as error:
            raise ConfigError(f"cannot load the model {model}: {error}", code="detector_failed") from error
        self._threshold = threshold

    def __call__(self, text: str) -> list[Finding]:
        """Return the findings in `text`. They may overlap."""
        if not any(map(str.isalpha, text)):
            return []
        found = [
            Finding(entity["start"], entity["end"], _our_type(entity["entity_group"]))
            for entity in self._classify(text.encode("utf-8", "replace").decode())
            if entity["score"] >= self._threshold
        ]
        findings = [Finding(*street.span(), "ADDRESS") for street in _STREET.finditer(text)]
        for entity in found:
            findings.append(_with_its_numbers(text, entity) if entity.type == "LOCATION" else entity)
        return findings


class PresidioDetector:
    """A detector that runs Presidio's recognisers, and gives their types sayso's names.

    Args:
        analyzer: Your own `presidio_analyzer.AnalyzerEngine`.
        threshold: The lowest score, from 0 to 1, that counts as a finding.
        **options: Further arguments for its `analyze`, such as `language` or `entities`.
    """

    def __init__(self, analyzer: Any, *, threshold: float = 0.4, **options: Any) -> None:
        self._analyzer = analyzer
        self._options = {"language": "en", "score_threshold": threshold, **options}

    def __call__(self, text: str) -> list[Finding]:
        """Return the findings in `text`. They may overlap."""
        results = self._analyzer.analyze(text, **self._options)
        return [Finding(result.start, result.end, _our_type(result.entity_type)) for result in results]
