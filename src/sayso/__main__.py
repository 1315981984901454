"""`python -m sayso`, which is the same as the `sayso` command."""

from sayso.cli import main

main(prog_name="sayso")
