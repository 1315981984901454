"""One coding session: its prompts, calls, results and replies, put through the one pipeline.

A session is one trace, and each prompt begins a run in it. A call that ran after the client's own prompt
stays on record as held, followed by an entry that says so. It is never recorded as approved: nobody signed.
"""

import os
import time
from contextlib import suppress
from typing import Any

from msgspec import structs

from sayso import pipeline
from sayso.authority.refusals import Need
from sayso.errors import Denied, Held, Unproven
from sayso.guard.guard import Guard
from sayso.guard.run import Run
from sayso.hooks.notes import AwaitedCall, SessionNotes
from sayso.hooks.projects import GovernedProject
from sayso.hooks.protocol import NO_OBJECTION, HookAnswer, HookEvent, ToolResult
from sayso.ledger.store import Conflict
from sayso.oversight.holds import Slot, record_closed
from sayso.pipeline import OpenCall, Tool
from sayso.replies import CodingStep, check_coding_reply
from sayso.shell import CommandSummary, Effect, judge, summarise

_UNDESCRIBED = "hooks.undescribed"
_CLOCK_SLACK = 2  # seconds by which a file system's clock may lag


class CodingSession:
    """Answers the events of one session, under one guard and one grant."""

    def __init__(self, guard: Guard, project: GovernedProject, notes: SessionNotes, first: HookEvent) -> None:
        self.guard = guard
        self.notes = notes
        self._project = project
        self._client = first.client.name
        self._trace_id = first.session
        self._agent = project.agent(self._client)
        self._grant = project.grant(self._client)
        self._run: Run | None = None
        self._open: dict[int, OpenCall] = {}

    def answer(self, event: HookEvent) -> HookAnswer:
        """Handle one event."""
        if event.stage == "prompt":
            return self._on_prompt(event)
        if event.stage == "end":
            if event.was_ended_by_person:
                self._close_declined_holds()
            return NO_OBJECTION
        if self._run is None:
            self._run = self._start("")
        handlers = {"call": self._on_call, "result": self._on_result, "stop": self._on_stop}
        return handlers[event.stage](event, self._run)

    def _start(self, task: str) -> Run:
        return self.guard.start(self._agent, self._grant, task=task, trace_id=self._trace_id, from_human=True)

    def _on_prompt(self, event: HookEvent) -> HookAnswer:
        # Gemini CLI submits our own objection as a prompt, and that quotes the agent.
        if self.notes.sent_back and self.notes.sent_back in event.prompt:
            return NO_OBJECTION
        self.notes.sent_back = ""
        if event.persons_words.strip():
            self._close_declined_holds()
        self._run = self._start(event.persons_words)
        if event.attached:
            self._run.saw(event.attached, "what the client added to a prompt")
        return NO_OBJECTION

    # Before a call

    def _on_call(self, event: HookEvent, run: Run) -> HookAnswer:
        tool = self.guard.state.describe(event.tool, register=False)
        summary = self._summary(event, tool)
        if self.notes.awaited and not run.tainted:  # the hook may have failed after an earlier call
            run.saw("", "a call whose result was not reported")
        needs = self._needs(run, tool, summary)
        request = self.guard.request(run, tool, event.arguments, workdir=event.cwd, needs=needs)
        try:
            call = pipeline.admit(request, wait=False)
        except Held as held:
            if not (event.can_ask_person and held.entry is not None and _may_go_unsigned(held, run)):
                return event.refusing(f"{held}{self._advice(held)}")
            self._await(event, tool, summary, held.entry, was_held=True)
            return event.asking(f"{held.cause}. If nobody is asked here: `sayso approve {held.id}`")
        except Denied as denied:
            return event.refusing(f"{denied}{self._advice(denied)}")
        self._open[call.entry] = call
        self.notes.add_step(self._await(event, tool, summary, call.entry, was_held=False).step)
        return NO_OBJECTION

    def _summary(self, event: HookEvent, tool: Tool) -> CommandSummary | None:
        arguments = event.arguments
        if isinstance(arguments, str) or type(command := arguments.get(tool.traits.shell or "")) is not str:
            return None
        folder = os.path.join(event.cwd, str(arguments.get(tool.traits.workdir or "") or ""))
        return summarise(command, folder, self.notes.downloads)

    def _needs(self, run: Run, tool: Tool, summary: CommandSummary | None) -> list[Need]:
        """The reasons for a hold that only this surface can know."""
        rules = run.state.grant.rules
        if not tool.is_described:
            reason = "the policy does not say what this tool does"
            advice = f'To let it run, add "{tool.name}".effect to [tools] in {self._project.policy_path}'
            return [Need(reason, rules.approvers, rule=_UNDESCRIBED, advice=advice)]
        if summary and summary.runs_download:
            limits = (layer.limits.shell for layer in rules.layers)
            if any(judge([Effect("run_download", "")], each) for each in limits if each):
                reason = "it runs a file that an earlier command downloaded or decoded"
                return [Need(reason, rules.approvers, rule="shell.run_download")]
        return []

    def _advice(self, refusal: Denied) -> str:
        command = f"`sayso hook install {self._client}` in {self._project.folder}"
        if refusal.code == "expired":
            return f". A human can renew it with {command}"
        if not self._project.is_signed(self._client):
            return f". The policy has changed since it was signed: a human can sign it with {command}"
        return ""

    def _await(
        self, event: HookEvent, tool: Tool, summary: CommandSummary | None, entry: int, *, was_held: bool
    ) -> AwaitedCall:
        step = CodingStep(entry, changed_files=tool.is_write and tool.traits.uses_system)
        if summary:
            step = CodingStep(
                entry,
                ran_tests=summary.ran_tests,
                committed=summary.committed,
                pushed=summary.pushed,
                changed_files=any(path.startswith(f"{self._project.folder}/") for path in summary.changed),
                status_hidden=summary.status_hidden,
            )
        downloads = summary.downloads if summary else ()
        awaited = AwaitedCall(event.call_id, entry, time.time(), was_held, step, downloads)
        self.notes.awaited.append(awaited)
        kept = {each.entry for each in self.notes.awaited}
        self._open = {index: call for index, call in self._open.items() if index in kept}
        return awaited

    # After it

    def _on_result(self, event: HookEvent, run: Run) -> HookAnswer:
        tool = self.guard.state.describe(event.tool, register=False)
        result = event.result()
        awaited = next((each for each in reversed(self.notes.awaited) if each.id == event.call_id), None)
        if awaited:
            self.notes.awaited.remove(awaited)
            self.notes.add_step(structs.replace(awaited.step, exit_status=result.exit_status))
            self.notes.downloads += [
                path for path in awaited.downloads if _changed_since(path, awaited.since)
            ]
        if awaited is None or awaited.was_held:
            shown = self._record_unadmitted(event, run, tool, result, awaited)
        else:
            shown = self._record_outcome(event, run, tool, result, awaited.entry)
        if shown != result.content and event.can_replace_result:
            return event.replacing(shown)
        return NO_OBJECTION

    def _record_outcome(self, event: HookEvent, run: Run, tool: Tool, result: ToolResult, entry: int) -> Any:
        call = self._open.pop(entry, None)
        if call is None:  # an earlier guard admitted it, and only that one knew its doubtful arguments
            call = pipeline.resume(run.state, tool.changed(trusted=False), self.guard.ledger[entry])
        note: dict[str, Any] = {"exit_status": result.exit_status}
        try:
            if not result.failed:
                return call.finish(result.content, note=note)
            shown = call.piece(result.content)
            if shown != result.content and not event.can_replace_result:
                note["reason"] = "the client showed the agent this text in full"
            call.fail(RuntimeError("the client reported a failure"), note=note)
        except Unproven as error:
            return str(error)
        return shown

    def _record_unadmitted(
        self, event: HookEvent, run: Run, tool: Tool, result: ToolResult, held: AwaitedCall | None
    ) -> Any:
        reason = f"{event.client.title} reported a result of {tool.name}, but sayso had admitted no such call"
        if held:
            reason = (
                f"{event.client.title} ran this held call after its own prompt; nobody signed an approval"
            )
        entry = run.state.record(
            "client_approval" if held else "unadmitted",
            {"reason": reason, "exit_status": result.exit_status},
            exact={"tool": tool.name},
            decision="failed" if result.failed else "ok",
            of=held.entry if held else None,
        )
        run.saw(result.content, f"{tool.name} (entry {entry})")
        if held:
            self._close_hold(held.entry, "the call ran after the client's own prompt")
        return pipeline.screen_content(self.guard.state, tool, result.content, "tool", run.state)[0]

    def _close_declined_holds(self) -> None:
        """Close the holds of calls that the user declined at the client's prompt.

        The client never reports a refusal. So once the user has moved on, a held call that has no
        result counts as declined.
        """
        for awaited in self.notes.awaited:
            if awaited.was_held:
                self._close_hold(awaited.entry, "the user did not allow the call at the client's own prompt")

    def _close_hold(self, entry: int, reason: str) -> None:
        """End a hold that the client's prompt has settled. Approving it would let a call run unasked."""
        recorder = self.guard.recorder
        held = next(recorder.ledger.entries(entry, entry + 1), None)  # a restore may have forgotten it
        hold_id = held.get("hold", "") if held else ""
        slot = Slot(recorder.ledger, hold_id)
        hold = slot.hold
        if hold is None or hold.id != hold_id or hold.state != "waiting":
            return
        with suppress(Conflict):  # a human answered it just now
            record_closed(recorder, hold, slot.becomes(None), trace=self._trace_id, reason=reason)

    # At the end of a turn

    def _on_stop(self, event: HookEvent, run: Run) -> HookAnswer:
        reply = event.reply
        if event.client.name == "gemini" and event.was_sent_back:  # it repeats the reply that was sent back
            reply = reply.removeprefix(self.notes.refuted_reply)
        report = check_coding_reply(reply, self.notes.history())
        pipeline.record_reply(run.state, report)
        refuted = [claim for claim in report["claims"] if claim["status"] == "refuted"]
        if not refuted or event.was_sent_back or self.notes.sent_back:
            return NO_OBJECTION
        objections = " ".join(f'You said "{claim["text"]}", but {claim["reason"]}.' for claim in refuted[:5])
        self.notes.sent_back = f"sayso: {objections} Do it now, or correct your reply."
        self.notes.refuted_reply = reply
        return event.sending_back(self.notes.sent_back)


def _may_go_unsigned(held: Held, run: Run) -> bool:
    """Whether a yes at the client's prompt is enough.

    It is not where the grant asks for a signature, or has a budget or a rate that the call would escape.
    """
    if run.limits.budget or run.limits.rates or run.posture not in ("open", "cautious"):
        return False
    return all(rule in ("posture", _UNDESCRIBED) or rule.startswith("shell.") for rule in held.rules)


def _changed_since(path: str, moment: float) -> bool:
    with suppress(OSError, ValueError):
        return os.stat(path).st_ctime > moment - _CLOCK_SLACK
    return False
