"""Model calls under budgets for each user, conversation and period."""

import pytest

from sayso import Denied
from tests.llm.asking import HELLO


@pytest.mark.parametrize(("scope", "option"), [("per_user", "user"), ("per_trace", "trace_id")])
def test_a_model_call_is_sized_to_what_its_own_user_or_conversation_has_left(
    world, provider, gpt, scope, option
):
    with world.acting(**{scope: {"tokens": "2000/month"}}):
        pass

    def ask(whose, **options):
        with world.guard.acting(world.bot, world.grant, **{option: whose}):
            gpt.chat.completions.create(model="local", messages=HELLO, **options)
        return provider.bodies[-1]["max_tokens"]

    provider.usage = (10, 1500)
    at_first = ask("a")
    provider.usage = (10, 5)
    assert ask("a") < 490 < at_first < 2000
    with pytest.raises(Denied) as caught:
        ask("a", max_tokens=1000)
    assert (caught.value.code, len(provider.received)) == ("budget", 2)
    assert ask("b") >= at_first
