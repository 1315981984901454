"""`governed_execution`: a function that runs only on a specification that the board has signed.

The specification is hashed as it is at each call, so an edit after signing is always noticed. No mode of the
guard waives a wrong signature.
"""

import inspect
import marshal
from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from sayso.authority import board
from sayso.authority.call import plain
from sayso.authority.traits import Traits
from sayso.errors import ConfigError
from sayso.guard.decorator import Binder, through_pipeline
from sayso.guard.default import default_guard
from sayso.guard.guard import Guard
from sayso.guard.run import Run, current_run
from sayso.llm.pinning import pinned_copy
from sayso.outbound import install_patches
from sayso.pipeline import CallRequest, Tool, is_tracing
from sayso.specifications.anchor import Anchor, anchored, disapproval, inside
from sayso.specifications.boards import board_of, digest_of, signatures_in
from sayso.spelling import unknown_key

F = TypeVar("F", bound=Callable[..., Any])
_CACHED_SIZE = 1 << 18


@lru_cache(maxsize=128)
def _known_digest(packed: bytes) -> str:
    return digest_of(marshal.loads(packed))


def _digest(specification: Any) -> str:
    """Return a specification's digest.

    The canonical form is slow to make, so digests are cached. The key is the exact content, never the
    object's identity, since the object may be edited.
    """
    if hasattr(specification, "model_dump"):
        specification = specification.model_dump(mode="json")
    try:
        packed = marshal.dumps(specification, 2)
    except ValueError:  # not made of the built-in types alone
        return digest_of(plain(specification))
    return _known_digest(packed) if len(packed) <= _CACHED_SIZE else digest_of(specification)


@lru_cache(maxsize=256)
def _anchor(guard: Guard, members: board.Board | None, spec: str, signatures: tuple[str, ...]) -> Anchor:
    return Anchor(
        guard, spec, board.BoardApproval(board.Evidence(members, spec, signatures)) if members else None
    )


def rest_on_board(
    guard: Guard,
    request: CallRequest,
    spec: str,
    signatures: tuple[str, ...],
    *,
    allow_unsigned: bool = False,
) -> tuple[CallRequest, Anchor | None]:
    """Have a request refused unless the guard's board approves the specification with this digest."""
    if not (signatures or allow_unsigned):
        return request.changed(barred=disapproval(request, "unsigned", "it has no signature")), None
    try:
        members = board_of(guard.home) if signatures else None
    except ConfigError as error:
        refusal = request.refusal(error.code, error.reason)._replace(raises=ConfigError)
        return request.changed(barred=refusal), None
    anchor = _anchor(guard, members, spec, signatures)
    request = anchor.backing(request)
    if anchor.approval and (objection := anchor.approval.objection(guard.clock(), None)):
        # Barred now, so that this comes before any other reason.
        request = request.changed(barred=disapproval(request, *objection))
    return request, anchor


class _Governed:
    """One decorated function, with the names of the parameters that hold its specification and the rest."""

    def __init__(
        self, function: Callable[..., Any], names: dict[str, str | None], allow_unsigned: bool
    ) -> None:
        self._function = function
        self._bind = Binder(function)
        self._allow_unsigned = allow_unsigned
        self._signature = inspect.signature(function)
        self._spec, self._signed, self._user, self._config = (name or "" for name in names.values())
        self._name = getattr(function, "__name__", type(function).__name__)
        self._tools: WeakKeyDictionary[Guard, Tool] = WeakKeyDictionary()
        # Outside a run no agent chooses the arguments or reads the result, so neither is taken for an attack.
        self._alone = Tool(self._name, Traits(effect="read", trusted=True))
        for option, name in names.items():
            if name is not None and self._bind.names is not None and name not in self._bind.names:
                raise unknown_key(f"{option} of {self._name}", name, self._bind.names)

    def _tool(self, run: Run | None) -> Tool:
        if run is None:
            return self._alone
        if (tool := self._tools.get(run.guard)) is None:
            tool = self._tools[run.guard] = run.guard.state.describe(
                self._name, self._bind.parameters, register=False
            )
        return tool

    def prepare(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[CallRequest, Callable[[], Any]]:
        """Return the request for one call, and the function with its arguments bound."""
        outer = anchored.get()
        run = current_run()
        guard = outer.guard if outer and not run else default_guard()
        if guard.instruments:
            install_patches()
        named = self._bind(args, kwargs)
        if isinstance(named, str):
            return guard.request(run, self._tool(run), named), self._function
        user = named.get(self._user)
        spec = ""
        fault = ""
        signatures: tuple[str, ...] = ()
        try:
            spec = _digest(named.get(self._spec))
            signatures = signatures_in(named.get(self._signed))
        except (ValueError, ConfigError) as error:
            fault = str(error)
        exact: dict[str, Any] = {"specification": spec, "signatures": signatures}
        if self._config:
            given = named.get(self._config)
            named[self._config], exact["unpinned"] = pinned_copy({} if given is None else given)
            args, kwargs = self._replacing(args, kwargs, named[self._config])
        # The record has the specification's digest, and the signatures as they are.
        arguments = {name: value for name, value in named.items() if name not in (self._spec, self._signed)}
        request = guard.request(run, self._tool(run), arguments, exact=exact)
        request = request.changed(note={"user": request.call.arguments.get(self._user)})
        if is_tracing():
            who = guard.recorder.redaction.text(str(user))
            attributes = {"user.id": who, "sayso.specification": spec, "sayso.signatures": signatures}
            request = request.changed(attributes=attributes)
        if user is None or user == "":
            request = request.changed(barred=request.refusal("malformed", f"{self._user} must name the user"))
        if fault:
            request = request.changed(barred=disapproval(request, "bad_signature", fault))
        else:
            request, anchor = rest_on_board(
                guard, request, spec, signatures, allow_unsigned=self._allow_unsigned
            )
            if anchor:
                request = request.changed(scope=partial(inside, anchor))
        return request, partial(self._function, *args, **kwargs)

    def _replacing(self, args: Any, kwargs: dict[str, Any], config: Any) -> tuple[Any, dict[str, Any]]:
        """Return the call's arguments, with the pinned configuration in place of the given one."""
        if self._config not in self._signature.parameters or self._config in kwargs:
            return args, {**kwargs, self._config: config}
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        bound.arguments[self._config] = config
        return bound.args, bound.kwargs


def governed_execution(
    asset_id_arg: str = "spec",
    signature_arg: str = "sig",
    user_id_arg: str = "user",
    config_arg: str | None = None,
    allow_unsigned: bool = False,
) -> Callable[[F], F]:
    """Make a decorator that runs a function only if the board has signed its specification.

    The model calls inside the function are pinned, and recorded with the specification's digest.

    Args:
        asset_id_arg: The parameter that holds the specification.
        signature_arg: The parameter that holds its signatures.
        user_id_arg: The parameter that names the user, for the record.
        config_arg: A parameter that holds a model's configuration. The function gets a pinned copy.
        allow_unsigned: Run with no signature, and record the call as a draft. A wrong signature is still
            refused.

    Raises:
        ConfigError: The function has no parameter of a given name, or there is no review board.
        AssetTamperedError: From a call, if the board has not approved the specification.

    Example:
        @governed_execution()
        def triage(spec, sig, user, ticket): ...
    """
    if callable(asset_id_arg):
        raise ConfigError("write `@governed_execution()`, with its parentheses")
    if not isinstance(allow_unsigned, bool):
        raise ConfigError(f"allow_unsigned: expected True or False, not {allow_unsigned!r}")
    names = {
        "asset_id_arg": asset_id_arg,
        "signature_arg": signature_arg,
        "user_id_arg": user_id_arg,
        "config_arg": config_arg,
    }
    return lambda function: through_pipeline(function, _Governed(function, names, allow_unsigned).prepare)
