"""A2A requires a context id on everything that a server sends."""

from tests.peers.test_network import MESSAGE, SEND, remote, say_hello  # noqa: F401


def result(agent, **more):
    return say_hello(agent, SEND | {"params": {"message": MESSAGE | more}}).json()["result"]


def test_a_reply_keeps_the_clients_context_or_starts_a_new_one(remote):  # noqa: F811
    agent = remote(trust="open")
    assert result(agent, contextId="chat-7")["message"]["contextId"] == "chat-7"
    first, second = (result(agent)["message"]["contextId"] for _ in range(2))
    assert first != second


def test_a_rejection_and_its_message_name_the_same_context_and_task(remote):  # noqa: F811
    task = result(remote(trust="strict"), contextId="chat-7")["task"]
    why = task["status"]["message"]
    assert (task["contextId"], why["contextId"], why["taskId"]) == ("chat-7", "chat-7", task["id"])
    assert task["id"] != MESSAGE["messageId"]
