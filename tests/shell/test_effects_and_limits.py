"""Effects, limits and findings. The commands are only parsed, never run."""

import random
import shlex
import sys
import tomllib

import msgspec
import pytest

from benchmarks.fuzz_shell import SEEDS, check_command
from sayso.authority.shell_limits import KINDS, Program, ShellLimits
from sayso.errors import ConfigError
from sayso.shell import (
    Effect,
    coding_template,
    effects_of,
    effects_of_file,
    effects_of_patch,
    judge,
    statements,
)

APP = ShellLimits(project="/work/app", read=("/",))


def decide(command, limits=APP, protected=()):
    effects = effects_of(command, limits.project, programs=limits.programs)
    return [(finding.outcome, finding.rule) for finding in judge(effects, limits, protected)]


def test_a_command_becomes_effects():
    effects = effects_of("cd src && sort a > /tmp/b; curl -T c https://a.example/up", "/work/app")
    assert set(effects) == {
        *(Effect("run", name) for name in ("cd", "sort", "curl")),
        Effect("read", "/work/app/src/a"),
        Effect("write", "/tmp/b"),
        Effect("read", "/work/app/src/c"),
        Effect("send", "https://a.example/up"),
    }


def test_a_relative_change_in_an_unknown_folder_is_unknown():
    assert "unknown" in {effect.action for effect in effects_of("rm a", None)}
    assert Effect("delete", "/tmp/a") in effects_of("rm /tmp/a", None)


@pytest.mark.parametrize(("lists", "expected"), [("allow", None), ("hold", "hold"), ("refuse", "refuse")])
def test_a_kind_is_allowed_held_or_refused(lists, expected):
    limits = ShellLimits(project="/work/app", **{lists: ("publish",)})
    assert decide("npm publish", limits) == ([(expected, "shell.publish")] if expected else [])
    assert decide("git push -f", limits) == [("hold", "shell.history")]


def test_reads_and_hosts_are_limited():
    limits = ShellLimits(project="/work/app", hosts=("*.a.example",))
    assert decide("cat a; curl -d @a https://up.a.example; scp a me@up.a.example:", limits) == []
    assert decide("cat /opt/a", limits) == [("hold", "shell.read")]
    assert decide("cat $FILE", limits) == [("hold", "shell.read")]
    assert decide("curl https://up.a.example.org", limits) == [("hold", "shell.download")]


@pytest.mark.parametrize(
    "command", ["cat /srv/guard/key", "rm -r /srv", "echo > /srv/gu*/a", "cp -r /srv /tmp"]
)
def test_protected_paths_are_refused_whatever_is_allowed(command):
    limits = ShellLimits(project="/srv/app", allow=KINDS)
    assert decide(command, limits) == []
    assert decide(command, limits, ["/srv/guard"])[0] == ("refuse", "shell.protected")


def test_links_are_followed_but_a_link_itself_may_be_deleted(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app" / "out").symlink_to(tmp_path)
    limits = ShellLimits(project=str(tmp_path / "app"))
    assert decide("echo > out/a", limits) == [("hold", "shell.write")]
    assert decide("echo > o*/a", limits) == [("hold", "shell.write")]
    assert decide("rm out", limits) == []


def test_a_users_entry_adds_effects_and_cannot_remove_any():
    programs = {
        "zap, rm": Program(operands="text*", when={"destroy": ("^all",)}),
        "zap at": Program("delete*"),
    }
    limits = ShellLimits(project="/work/app", read=("/",), programs=programs)
    assert decide("zap one", limits) == []
    assert decide("env zap all", limits) == [("hold", "shell.destroy")]
    assert decide("zap at /opt", limits) == decide("rm /opt", limits) == [("hold", "shell.delete")]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"project": "app"}, "not a full path"),
        ({"allow": ["wipe"], "refuse": ["wipe"]}, "more than one"),
        ({"allow": ["wipes"]}, "wipes"),
        ({"hosts": ["a b"]}, "not a host"),
        ({"programs": {"a": {"operands": "erase"}}}, "not a role"),
    ],
)
def test_bad_limits_name_the_cause(table, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        msgspec.convert({"project": "/app"} | table, ShellLimits)


def test_file_tools_and_patches_have_the_same_effects():
    assert effects_of_file("edit", "a", "/app") == (Effect("read", "/app/a"), Effect("write", "/app/a"))
    assert judge(effects_of_file("read", "~/.ssh/id_rsa", "/app"), APP)[0].rule == "shell.credentials"
    assert judge(effects_of_file("write", "pages/[id].js", "/work/app"), APP) == []
    patch = (
        "*** Add File: a\r\n+*** Delete File: /x\n*** Update File: b\n*** Move to: /c\n *** Delete File: d"
    )
    changes = [(e.action, e.target) for e in effects_of_patch(patch, "/app") if e.action != "read"]
    assert changes == [
        ("write", "/app/a"), ("write", "/app/b"), ("write", "/c"), ("delete", "/app/b"), ("delete", "/app/d"),
    ]  # fmt: skip
    assert effects_of_patch("nothing", "/app")[0].action == "unknown"


@pytest.mark.parametrize(
    "command",
    [
        "a" * 300_000,
        "$(" * 500 + ")" * 500,
        "a=(" * 80_000,
        "a|" * 100_000,
        "echo " + "{a,b}" * 40,
        "a=xx;" + "a=$a$a;" * 60,
        "\ud800",
    ],
    ids=["size", "nesting", "slow to parse", "pipes", "braces", "doubling", "surrogate"],
)
def test_past_a_limit_the_command_is_unknown(command):
    assert ("hold", "shell.unknown") in decide(command)


def test_wide_characters_do_not_crash_the_grammar():
    for start in ("{", "{1", "{1..", "{1..2", "$", "${", "-"):
        for code in range(0xE000, 0x110000, 0x4357):
            assert ("hold", "shell.delete") in decide(f"rm /opt/a\necho {start}{chr(code)}")


def test_a_reason_is_one_printable_line():
    [finding] = judge(effects_of("rm $'/opt/\\033[2J\\n'" + "a" * 200, "/work/app"), APP)
    assert finding.reason.startswith("it deletes outside the allowed folders: /opt/")
    assert finding.reason.isprintable()


def test_the_template_keeps_an_odd_path_as_text():
    assert tomllib.loads(coding_template('/a "b"\\{é}'))["shell"]["project"] == '/a "b"\\{é}'
    with pytest.raises(ConfigError, match="unprintable"):
        coding_template("/a\nb")


def test_a_missing_extra_says_what_to_install(monkeypatch):
    statements._bash.cache_clear()
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    with pytest.raises(ConfigError, match=r"\[shell\]"):
        effects_of("ls", "/app")


def test_stray_punctuation_never_crashes():
    chance = random.Random(3)
    for _ in range(2000):
        check_command("".join(chance.choices("{}$1.-<>[]()\"'\\ \n#=a`|é", k=chance.randrange(8))))


def test_spliced_commands_never_crash():
    chance = random.Random(1)
    for _ in range(1500):
        pieces = [seed[chance.randrange(len(seed)) :][:40] for seed in chance.choices(SEEDS, k=3)]
        check_command("".join(pieces))


def test_no_nesting_of_wrappers_hides_a_deletion():
    wrappers = [
        "env A=1 sh -c {}",
        "eval {}",
        "echo {} | bash",
        "true && (bash <<< {})",
        "x=$(timeout 1 sh -c {})",
    ]
    wrappers += ["if a; then eval {}; fi", "find . -exec sh -c {} \\;", 'c={}; eval "$c"']
    chance = random.Random(2)
    for _ in range(200):
        command = "rm -r /opt/a"
        for wrapper in chance.choices(wrappers, k=3):
            command = wrapper.format(shlex.quote(command))
        assert ("hold", "shell.delete") in decide(command), command


def test_a_file_in_an_unknown_folder_is_not_taken_for_a_protected_one():
    assert decide('cat "$FILE" "$DIR/a.txt"', protected=["/srv/guard"]) == []
    assert decide('cat "/srv/$NAME/secret"', protected=["/srv/guard"]) != []
