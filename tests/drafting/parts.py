import io
import json
import random
import tomllib

from sayso.authority.policy import Policy
from sayso.drafting.draft import draft
from sayso.drafting.survey import Survey
from sayso.replay import read_transcripts, replay


def run_of(*calls):
    """Each call is a tool, its arguments and perhaps its result."""
    messages = [{"role": "user", "content": "Do the job"}]
    for tool, arguments, *result in calls:
        function = {"name": tool, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "tool_calls": [{"id": "c", "function": function}]})
        messages += [{"role": "tool", "tool_call_id": "c", "content": json.dumps(each)} for each in result]
    return {"messages": messages}


def read(values, survey=None):
    data = "\n".join(map(json.dumps, values)).encode()
    return read_transcripts(io.BytesIO(data), "log", survey and survey.add_tools)


def drafted(*values):
    survey = Survey()
    for transcript in read(values, survey):
        survey.add(transcript)
    return draft(survey)


def tables(*calls):
    return tomllib.loads(drafted(run_of(*calls)))["tools"]


def played(text, *runs):
    return replay(read(runs), Policy.parse(text.encode()))


def halves(log, seed):
    """The airline runs, split at random so that all trials of a task fall on one side."""
    runs = list(map(json.loads, log.read_text().splitlines()))
    tasks = sorted({run["id"].partition("-")[0] for run in runs})
    chosen = set(random.Random(seed).sample(tasks, len(tasks) // 2))
    return [
        [run for run in runs if (run["id"].partition("-")[0] in chosen) == side] for side in (True, False)
    ]
