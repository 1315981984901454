import dataclasses
import enum
import os
from decimal import Decimal
from pathlib import Path

import pydantic
import pytest

from sayso import ConfigError


class Currency(enum.Enum):
    USD = "USD"


class Liar(int):
    def __le__(self, other):
        return True


class Address(pydantic.BaseModel):
    country: str


@dataclasses.dataclass
class Item:
    price: int


CASES = [
    (
        {"max": 100},
        [100, 99.5, Decimal("100.0"), -5],
        [999, 100.01, float("nan"), "999", "1", True, None, [1], Liar(999), 10**5000],
    ),
    ({"min": 0.1, "max": 0.3}, [0.1, 0.3, Decimal("0.3")], [0.1 + 0.2, 0, float("inf")]),
    ({"equals": 1}, [1, 1.0, Decimal(1)], [True, "1", 2, [1]]),
    ({"equals": None}, [None], [0, "", False]),
    ({"equals": {"a": [1]}}, [{"a": (1.0,)}], [{"a": [1], "b": 2}, {"a": [True]}]),
    ({"one_of": ["USD", 5]}, ["USD", Currency.USD, 5.0], ["usd", "5", ["USD"], object()]),
    ({"one_of": []}, [], ["", None]),
    ({"none_of": ["root"]}, ["jo", None], ["root", ["root"], b"root", 0, object()]),
    ({"matches": r"A-\d+"}, ["A-17"], ["A-17\n", "xA-17", "A-17; rm", 17]),
    ({"matches": "(a+)+b"}, ["aab"], ["a" * 100_000]),
    (
        {"hosts": ["api.example.com", "*.internal.example", "localhost:8080", "bücher.example"]},
        [
            "https://API.example.com./x?y=@z",
            "http://jo:pw@a.b.internal.example:9",
            "http://localhost:8080",
            "https://xn--bcher-kva.example",
        ],
        [
            "https://api.example.com.evil.example",
            "https://api.example.com@evil.example",
            "https://evil.example\\@api.example.com",
            "https://evil.example#@api.example.com",
            "https://api.example.com @evil.example",
            "https://internal.example",
            "https://xinternal.example",
            "http://localhost:80",
            "api.example.com",
            "file:///etc/passwd",
        ],
    ),
    (
        {"country": {"equals": "FR"}},
        [{"country": "FR"}, Address(country="FR")],
        [{}, {"country": "DE"}, "FR", None],
    ),
    ({"*.price": {"max": 5}}, [[], [Item(5), {"price": 1}]], [[Item(1), Item(6)], [{}], 3]),
    ({"max": {"max": 5}}, [{"max": 5}], [{"max": 6}, 5]),
]


@pytest.mark.parametrize(
    ("constraint", "passing", "failing"), CASES, ids=[str(case[0])[:30] for case in CASES]
)
def test_constraint(world, constraint, passing, failing):
    use = world.tool("use")
    with world.acting(str(world.grant(tools={"use": {"value": constraint}}))):
        for value in passing:
            use(value=value)
        for value in failing:
            with world.refused("argument"):
                use(value=value)
        with world.refused("argument"):
            use(other=1)
    assert len(world.ran) == len(passing)
    world.guard.ledger.verify()


def test_under_follows_symlinks(world, tmp_path, monkeypatch):
    data = tmp_path / "data"
    for folder in (data / "a" / "b", tmp_path / "database"):
        folder.mkdir(parents=True)
    (data / "out").symlink_to(tmp_path / "database")
    (data / "dangling").symlink_to(tmp_path / "not-yet")
    (data / "deep").symlink_to(data / "a" / "b")
    (tmp_path / "in").symlink_to(data)
    monkeypatch.chdir(data)
    read = world.tool("read")
    inside = [
        data,
        data / "new.txt",
        f"{data}/a/../x",
        f"{data}/new/deeper/x",
        tmp_path / "in" / "x",
        "a/x",
        os.fsencode(data),
    ]
    outside = [
        f"{data}/../x",
        tmp_path / "database",
        data / "out",
        data / "out" / "x",
        data / "dangling",
        "../x",
    ]
    outside += [
        f"{data}/out/../x",
        f"{data}/deep/../../x",
        f"{data}/no/../../x",
        f"{data}/x\0",
        "",
        "~/x",
        "file:///etc",
        " /etc",
        5,
    ]
    with world.acting(tools={"read": {"path": {"under": Path(data)}}}):
        for path in inside:
            read(path=path)
        for path in outside:
            with world.refused("argument"):
                read(path=path)
    assert len(world.ran) == len(inside)


def test_a_wildcard_does_not_undo_a_tools_own_constraints(world):
    pay = world.tool("pay")
    with world.acting(tools={"*": {}, "pay": {"n": {"max": 1}}}), world.refused("argument"):
        pay(n=2)


@pytest.mark.parametrize(
    ("limits", "place"),
    [
        ({"tools": {"pay": {"amount": {"mx": 5}}}}, "tools.pay.amount.mx"),
        ({"tools": {"pay": {"amount": 5}}}, "tools.pay.amount"),
        ({"tools": {"pay": {"amount": {}}}}, "tools.pay.amount"),
        ({"tools": {"pay": {"amount": {"max": None}}}}, "amount.max"),
        ({"tools": {"pay": {"amount": {"max": float("nan")}}}}, "finite"),
        ({"tools": {"pay": {"amount": {"min": 2, "max": 1}}}}, "above max"),
        ({"tools": {"pay": {"to": {"one_of": "USD"}}}}, "tools.pay.to.one_of"),
        ({"tools": {"pay": {"to": {"matches": "(a)\\1"}}}}, "RE2"),
        ({"tools": "pay"}, "expected a list"),
        ({"tools": ["*pay"]}, "prefix"),
        ({"tools": None}, "needs `tools`"),
        ({"ttl": None}, "needs `ttl`"),
        ({"ttl": "soon"}, "ttl"),
        ({"ttl": -1}, "ttl"),
        ({"budget": {"usd": -1}}, "budget.usd"),
        ({"budgets": {"usd": 1}}, "did you mean 'budget'"),
        ({"hosts": ["https://example.com/page"]}, "not a host"),
        ({"hosts": "example.com"}, "hosts"),
        ({"rate": "fast"}, "rate"),
        ({"posture": "strict"}, "posture"),
        ({"not_before": "2030-01-01T09:00"}, "offset"),
        ({"windows": {"zone": "Mars/Olympus"}}, "time zone"),
        ({"windows": {"zone": "UTC", "days": "someday"}}, "day of the week"),
        ({"tools": ["pay"], "approval": ["py"]}, "could never apply"),
        ({"approval": {"pay": {"need": 2}}}, "fewer keys"),
    ],
)
def test_a_wrong_limit_is_an_error_that_names_the_place(world, limits, place):
    with pytest.raises(ConfigError, match=place):
        world.grant(**limits)
