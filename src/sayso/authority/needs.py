"""The approvals that the links of a chain ask for by their own rules."""

from sayso.authority.call import Call
from sayso.authority.keys import PublicKey
from sayso.authority.limits import names_tool
from sayso.authority.refusals import Need
from sayso.authority.rules import Rules


def approval_needs(rules: Rules, call: Call) -> list[Need]:
    """One need for each approval rule that applies to the call."""
    needs = []
    for layer in rules.layers:
        for pattern, rule in layer.limits.approval.items():
            # The root often signs the policy itself, and its rule must not count twice.
            is_repeat = not layer.link and rule == rules.layers[0].limits.approval.get(pattern)
            if is_repeat or not names_tool(pattern, call.tool):
                continue
            if (above := rule.applies_to(call)) is not None:
                keys = tuple(map(PublicKey.parse, rule.by)) or (*layer.superiors, *rules.approvers)
                reason = f"{layer.who} asks to approve {call.tool}{above}"
                needs.append(Need(reason, keys, rule.need, rule=f"tools.{pattern}.approval"))
    return needs
