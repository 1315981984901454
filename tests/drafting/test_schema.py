import json
import re
import tomllib

import pytest
from jsonschema import Draft202012Validator

from sayso.authority.constraints import Constraint
from sayso.authority.limits import Request
from sayso.authority.policy import SECTIONS, Policy
from sayso.authority.sections import section
from sayso.authority.traits import Traits
from tests.drafting.make_schema import PUBLISHED, STRUCTS, schema
from tests.support import PROJECT, sayso

VALIDATOR = Draft202012Validator(schema())


def test_the_published_schema_is_current():
    made = schema()
    Draft202012Validator.check_schema(made)
    printed = json.loads(sayso("policy", "schema").stdout)
    assert printed == json.loads(PUBLISHED.read_text()) == made, "run `python -m tests.drafting.make_schema`"


def test_it_has_every_limit_section_trait_and_constraint():
    made = schema()
    assert made["properties"].keys() == {"version", *Request.__annotations__, *SECTIONS}
    tool = made["properties"]["tools"]["anyOf"][0]["additionalProperties"]
    assert tool["properties"].keys() == {"args", "approval", *Traits.__struct_fields__}
    assert made["$defs"]["Constraint"]["properties"].keys() == set(Constraint.__struct_fields__)


@pytest.mark.parametrize(
    "text",
    [
        "budget = { usd = '200/day', calls = '5/H', tokens = '1e6/month Europe/Berlin', eur = '2.50' }",
        "per_user.usd = '20/week'\nper_trace.calls = 30",
        "tools.a.effect = 'delete'\ntools.b.effect = 'fetch'\ntools.c.effect = 'change'",
        "tools.a = { trusted = 'fields', content = 'body', any_links = ['body'], words = 'sent' }",
        "tools.a = { shell = 'command', workdir = 'cwd' }\ntools.b = { patch = 'diff', files.path = 'edit' }",
        "tools.a.args = { to.domains = 'example.com', day = { format = 'date', optional = true } }",
        "tools.a.args.customer.equals_user = true",
        "tools.a.approval = { total.amount = 50, per = 'order', per_user = true }",
        "[shell]\nproject = '.'\nallow = ['install']\nprograms.shipit.when.publish = ['^release']",
        "[[notify.slack]]\nurl_env = 'SLACK_URL'\nevents = ['call.held']",
        "witness.every = '5m'",
        "[llm]\nharmless_fields = ['tag']\nmodels.prod.model = 'gpt-5'",
    ],
)
def test_it_accepts_what_a_policy_can_hold(text):
    data = tomllib.loads(text)
    policy = Policy(data)
    for name, shape in STRUCTS.items():
        section(policy, name, shape)
    VALIDATOR.validate(data)


def test_it_accepts_every_policy_in_the_project():
    texts = [path.read_text() for path in PROJECT.glob("examples/**/*.toml")]
    for page in (PROJECT / "README.md", *PROJECT.glob("docs/**/*.md")):
        texts += re.findall(r"^```toml.*?\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)
    texts.append(sayso("policy", "draft", PROJECT / "examples" / "support.jsonl").stdout)
    texts.append(sayso("policy", "template", "coding", "--project", PROJECT).stdout)
    texts.append('ttl = 90\nwindows.zone = "UTC"\n[tools.a]\nargs.card.max.max = 1.5\nonce = true')
    assert len(texts) > 8
    for text in texts:
        if "[[task]]" in text:  # a suite for `sayso crossnode`
            continue
        VALIDATOR.validate(tomllib.loads(text))


@pytest.mark.parametrize(
    "text",
    [
        "tll = '8h'",
        "ttl = 'soon'",
        "version = 2",
        "posture = 'careful'",
        "budget.usd = 'lots'",
        "hosts = 'example.com'",
        "tools.'a*b' = {}",
        "tools.a.efect = 'read'",
        "tools.a.effect = 'destroy'",
        "tools.a.files.path = 'move'",
        "tools.a.args.n.format = 'email'",
        "per_user.usd = '20/year'",
        "budget.usd = { amount = 5, every = 'day' }",
        "shell = { project = '.', allow = ['everything'] }",
        "notify.slack = [{ url_env = 'URL', events = ['call.hold'] }]",
        "witness.servers = [{ url = 'https://witness.example' }]",
        "tools.a.args.n = 5",
        "tools.a.args.n.maximum = 5",
        "tools.a.args.n.one_of = 'x'",
        "tools.a.approval.over.n = 5",
        "screen.withold = false",
        "llm.models.x.input = true",
        "mcp.elicit = 'no'",
        "gateway.upstreams = [{ api = 'openai' }]",
    ],
)
def test_it_refuses_mistakes(text):
    assert not VALIDATOR.is_valid(tomllib.loads(text))
