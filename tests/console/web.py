"""The console in this process, behind a real HTTP client. It is far quicker than launching the command."""

import html
import re

import pytest
from starlette.applications import Starlette
from starlette.routing import Route
from starlette.testclient import TestClient

from sayso import Held
from sayso.console.access import LocalAccess, Viewer
from sayso.console.app import Console

ORIGIN = "http://127.0.0.1"


def words(markup):
    """The text that a reader sees."""
    text = re.sub(r"</?(bdi|a|span|code|q)\b.*?>", "", markup)
    return " ".join(html.unescape(re.sub("<.*?>", " ", text, flags=re.DOTALL)).split())


def hold(tool, **arguments):
    with pytest.raises(Held) as caught:
        tool(**arguments)
    return caught.value


class Web:
    def __init__(self, world, person=None):
        access = LocalAccess(Viewer(world.guard, person or world.alice))
        route = Route("/{path:path}", Console(world.guard, access).handle, methods=["GET", "POST"])
        self.client = TestClient(
            Starlette(routes=[route]), ORIGIN + access.folder, headers={"Origin": ORIGIN}
        )

    def html(self, address, element=None):
        """A page, or the element of it that has this id. It is "" if there is no such element."""
        answer = self.client.get(html.unescape(address))
        assert answer.status_code == 200, words(answer.text)
        if element is None:
            return answer.text
        found = re.search(rf'<(\w+)[^>]* id="{element}".*?</\1>', answer.text, re.DOTALL)
        return found[0] if found else ""

    def text(self, address, element="main"):
        return words(self.html(address, element))

    def everything(self, address, pattern):
        """What a pattern finds in the rows of a list, on all its pages."""
        found = []
        while address:
            page = self.html(address)
            found += re.findall(pattern, page)
            address = "".join(re.findall(r'class="button" href="(.*?)"', page))
        return found

    def card(self, held):
        """A held call's card, as the script asks for it while it is on the screen."""
        return self.html(f"approvals?cards={held.entry}", f"hold-{held.id}")

    def buttons(self, held):
        return re.findall(r'name="answer" value="(\w+)"', self.card(held))

    def answer(self, answer, *holds, **more):
        return self.client.post(
            "approvals", data={"id": [held.id for held in holds], "answer": answer, **more}
        )
