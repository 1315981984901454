from sayso import Grant
from tests.support import sayso


def test_the_command_line_splits_a_list_of_domains_at_commas():
    sayso("init", "--name", "alice")
    rule = "mail:to.domains=example.com,example.org"
    issued = sayso("grant", "issue", "--to", "alice", "--ttl", "1h", "--tool", "mail", "--arg", rule)
    [link] = Grant.parse(issued.stdout).links
    assert link.limits.tools["mail"]["to"].domains == ("example.com", "example.org")
