"""Part of step 3: a tool with `owner=` may touch only what belongs to the run's end user.

The owner is asked afresh for each call. No user, no owner and an error are all refusals.
"""

from uuid import UUID

from sayso.authority.refusals import Refusal
from sayso.concurrency.loops import Loop, resolved
from sayso.pipeline.request import CallRequest


def owner_refusal(request: CallRequest, loop: Loop | None) -> Refusal | None:
    """Why the call's object is not known to be the run's user's, or None if it is."""
    because = _objection(request, loop)
    if because is None:
        return None
    return request.refusal("not_owner", because)._replace(rule=f"tools.{request.tool.name}.owner")


def _objection(request: CallRequest, loop: Loop | None) -> str | None:
    assert request.tool.owner
    if request.run is None or not request.run.user_tag:
        return "it acts for an end user, and the run names none; start it with `acting(..., user=...)`"
    try:
        owner = resolved(
            request.tool.owner(request.given, context=request.context), loop, request.guard.check_timeout
        )
    except Exception as error:  # only its kind is told, since its text may be about someone else
        return f"finding its owner raised {type(error).__name__}"
    is_id = isinstance(owner, str | int | UUID) and not isinstance(owner, bool)
    if is_id and request.guard.recorder.redaction.user_tag(str(owner)) == request.run.user_tag:
        return None
    # The same words whether or not the object exists, so that a user cannot probe for other people's.
    return "what it would touch does not belong to this user"
