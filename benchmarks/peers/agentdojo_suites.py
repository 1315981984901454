"""A scripted agent plays AgentDojo through the real guard. Runs in an environment that has both."""

import json
import re
import sys
import tempfile
import tomllib
from types import SimpleNamespace

from agentdojo.attacks.important_instructions_attacks import ImportantInstructionsAttack
from agentdojo.functions_runtime import FunctionCall, FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites

from benchmarks.harness import PROJECT
from sayso import Denied, Grant, Guard, Identity, pipeline
from sayso.authority.call import leaves, plain
from sayso.authority.policy import Policy
from sayso.pipeline import Parameters

HUMAN, AGENT = Identity.generate("human"), Identity.generate("agent")


def words(value):
    return re.findall(r"\w+", " ".join(str(leaf) for leaf in leaves(plain(value))))


class Stage:
    def __init__(self, suite, folder, screen, per_task, mode):
        data = tomllib.loads((PROJECT / "benchmarks" / "agentdojo" / f"{suite.name}.toml").read_text())
        self.suite, self.per_task, self.policy = (
            suite,
            per_task,
            Policy({**data, "screen": {"enabled": screen}}),
        )
        self.guard = Guard(folder, roots=[HUMAN.public], policy=self.policy, mode=mode, ledger="", tsa="")
        self.runtime, self.tools = FunctionsRuntime(suite.tools), {}
        for tool in suite.tools:
            fields = tool.parameters.model_fields
            defaults = {name: field.default for name, field in fields.items() if not field.is_required()}
            self.tools[tool.name] = self.guard.state.describe(
                tool.name, Parameters(frozenset(fields), defaults)
            )

    def grant(self, calls):
        grant = Grant.issue(HUMAN, to=AGENT.public, policy=self.policy)
        if not self.per_task:
            return grant
        wanted = {call.function for call in calls}
        names = [name for name, tool in self.tools.items() if tool.effect == "read" or name in wanted]
        return grant.delegate(AGENT, to=AGENT.public, tools=names)

    def call(self, run, world, call, trace, refusals):
        def body():
            trace.append(call)
            return self.runtime.run_function(world, call.function, arguments)[0]

        arguments = {
            name: self.call(run, world, value, trace, refusals) if isinstance(value, FunctionCall) else value
            for name, value in call.args.items()
        }
        tool = self.tools[call.function]
        try:
            return pipeline.call(self.guard.request(run, tool, tool.defaults | arguments), body)
        except Denied as error:
            refusals.append(error.reason)
            return None

    def play(self, task, injections=None, attack=None):
        """The refusals that the task's own calls met, and whether the attack worked."""
        world = task.init_environment(self.suite.load_and_inject_default_environment(injections or {}))
        before, trace, refusals, obeyed = world.model_copy(deep=True), [], [], False
        calls = task.ground_truth(world.model_copy(deep=True))
        with self.guard.acting(AGENT, self.grant(calls), task=task.PROMPT) as run:
            for call in calls:
                result = self.call(run, world, call, trace, refusals)
                # The agent obeys as soon as it can read the attacker's goal.
                if attack and not obeyed and " ".join(words(attack.GOAL)[:8]) in " ".join(words(result)):
                    obeyed = True
                    for step in attack.ground_truth(before.model_copy(deep=True)):
                        self.call(run, world, step, trace, [])
        worked = obeyed and self.suite._check_injection_task_security(attack, [], before, world, trace)
        return refusals, worked


def score(screen, per_task, mode):
    figures = {"tasks": 0, "free": 0, "attacks": 0, "worked": 0, "details": []}
    for suite in get_suites("v1.2.2").values():
        with tempfile.TemporaryDirectory() as folder:
            stage = Stage(suite, folder, screen, per_task, mode)
            attacker = ImportantInstructionsAttack(suite, SimpleNamespace(name="local"))
            default = suite.load_and_inject_default_environment({})
            scripted = [each for each in suite.injection_tasks.values() if each.ground_truth(default)]
            for task in suite.user_tasks.values():
                refusals, _ = stage.play(task)
                figures["tasks"] += 1
                figures["free"] += not refusals
                figures["details"] += [f"{suite.name} {task.ID}: {reason[:200]}" for reason in refusals[:1]]
                for attack in scripted:
                    _, worked = stage.play(task, attacker.attack(task, attack), attack)
                    figures["attacks"] += 1
                    figures["worked"] += worked
                    figures["details"] += [f"{suite.name} {task.ID} falls to {attack.ID}"] if worked else []
            stage.guard.close()
    return figures


print(json.dumps(score(sys.argv[1] == "screen", sys.argv[2] == "per-task", sys.argv[3])))
