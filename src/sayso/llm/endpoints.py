"""Telling a model request from any other, by its method, address and body.

Every POST to a known provider counts as a model request. On any other host, the path or the body must show
it.
"""

import re
from functools import lru_cache
from typing import Literal, NamedTuple
from urllib.parse import unquote, urlsplit

from sayso.authority.hosts import covers, host_pattern
from sayso.errors import ConfigError

# "free" is what a provider does not bill by the token, and "other" is whatever else it is sent.
Api = Literal[
    "chat", "completions", "responses", "embeddings", "messages", "ollama", "gemini", "free", "other"
]
METERED = frozenset({"chat", "completions", "responses", "embeddings", "messages"})

_PROVIDERS = re.compile(
    r"(?:.+\.)?(?:api\.(?:openai\.com|anthropic\.com|mistral\.ai|groq\.com|cohere\.(?:ai|com)|deepseek\.com|x\.ai"
    r"|together\.(?:xyz|ai)|fireworks\.ai|perplexity\.ai|cerebras\.ai|voyageai\.com|moonshot\.(?:ai|cn)|z\.ai)"
    r"|openrouter\.ai|(?:router|api-inference)\.huggingface\.co|(?:openai|services\.ai)\.azure\.(?:com|us|cn)"
    r"|(?:generativelanguage|claude|(?:[a-z0-9-]+-)?aiplatform)\.googleapis\.com"
    r"|bedrock(?:-agent)?-runtime(?:-fips)?\.[a-z0-9-]+\.amazonaws\.com)"
)
# These hosts also serve speech, vision and the like, so only some of their paths lead to models.
_AZURE_AI = re.compile(r".+\.(?:cognitiveservices\.azure\.(?:com|us|cn)|api\.cognitive\.microsoft\.com)")
_AZURE_MODEL_PATHS = ("/openai/", "/models/", "/anthropic/")
# Each API's path, and whether that path alone shows a model request on an unknown host.
_PATHS: tuple[tuple[Api, str, bool], ...] = (
    ("chat", r"/chat/completions", True),
    ("completions", r"/v1/completions", True),
    ("responses", r"/v1/responses", True),
    ("embeddings", r"/v1/embeddings", True),
    ("messages", r"/v1/messages", True),
    ("ollama", r"/api/(?:chat|generate|embed|embeddings)", False),
    ("gemini", r":(?:stream)?generatecontent", True),
    ("free", r"/v1/(?:messages/count_tokens|responses/input_tokens|moderations)", True),
    ("free", r"/v1/(?:files|uploads|vector_stores|conversations)(?:/.*)?|/cancel", False),
    ("other", r"/v1/(?:messages/batches|responses/compact|images/(?:generations|edits|variations))", True),
    ("other", r"/v1/audio/(?:speech|transcriptions|translations)", True),
    ("other", r"/v1/(?:batches|(?:images|audio)/\w+)", False),
    ("completions", r"/completions", False),
    ("responses", r"/responses", False),
    ("embeddings", r"/embeddings", False),
    ("messages", r"/messages", False),
)
# As Azure, Google and Bedrock put it.
_MODEL_IN_PATH = re.compile(r"/openai/deployments/([^/]+)/|/models/([^/]+):\w+\Z|\A/model/(.+)/[\w-]+\Z")


class Endpoint(NamedTuple):
    """Where a model request goes, and which API it speaks."""

    api: Api
    origin: str  # scheme, host and port: all of a URL that goes on record
    path: str
    model: str = ""  # where the path names one


def named_endpoint(text: str) -> str:
    """Return the normal form of `host`, `*.host`, `host:port` or a URL, each with an optional path."""
    host, _, path = text.strip().rpartition("://")[2].partition("/")
    try:
        return f"{host_pattern(host)}/{path.lower()}".rstrip("/")
    except ValueError as error:
        raise ConfigError(f"a model endpoint: {error}") from None


def origin_of(url: str) -> str:
    """Return a URL's scheme, host and port, without any user or password."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"


@lru_cache(maxsize=256)
def _by_address(url: str, named: tuple[str, ...]) -> tuple[Endpoint, bool, bool]:
    """Return a URL's endpoint, whether it is certainly a model's, and whether its path looks like one."""
    parts = urlsplit(url)
    host = (parts.hostname or "").rstrip(".")
    port = parts.port or (443 if parts.scheme == "https" else 80)
    host = f"[{host}]" if ":" in host else host
    path = re.sub("/+", "/", unquote(parts.path)).rstrip("/")
    known = bool(_PROVIDERS.fullmatch(host)) or any(
        covers([pattern], host, str(port)) and f"{path.lower()}/".startswith(f"/{prefix}/".replace("//", "/"))
        for pattern, _, prefix in (endpoint.partition("/") for endpoint in named)
    )
    if _AZURE_AI.fullmatch(host) and path.lower().startswith(_AZURE_MODEL_PATHS):
        known = True
    model = "".join(match.groups("")) if (match := _MODEL_IN_PATH.search(path)) else ""
    for api, ending, is_enough in _PATHS:
        if re.search(rf"(?:{ending})\Z", path.lower()):
            return Endpoint(api, origin_of(url), path, model), known or is_enough, True
    return Endpoint("other", origin_of(url), path, model), known, False


def recognise(method: str, url: str, body: bytes | None, named: tuple[str, ...] = ()) -> Endpoint | None:
    """Return the model endpoint that a request is for, or None.

    `body` is None where it cannot be seen. `named` holds the addresses at which the user says that models
    answer.
    """
    endpoint, certain, possible = _by_address(url.partition("?")[0], named)
    if method.upper() != "POST":
        return endpoint._replace(api="free") if certain and is_provider(endpoint, named) else None
    if certain and endpoint.api == "messages" and body and b'"messages"' not in body:
        certain = is_provider(endpoint, named)  # services that send text messages use this path too
    return endpoint if certain or (possible and body and b'"model"' in body) else None


def is_provider(endpoint: Endpoint, named: tuple[str, ...]) -> bool:
    """Whether the endpoint's address belongs to a known or named provider, whatever its API."""
    return _by_address(f"{endpoint.origin}{endpoint.path}/-", named)[1]
