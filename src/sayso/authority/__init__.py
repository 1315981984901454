"""Who may do what: keys, limits, grants and the decision. Nothing here stores anything or reads a ledger.

To follow a grant from signing to a decision, read these in order:

- `keys` and `jws`: who signs, and how.
- `limits`, with `constraints`, `budgets`, `approval_rules` and `shell_limits`: what a link can say.
- `policy` and `traits`: the same limits as a file, with what each tool is like.
- `link`, `grant` and `chain`: one signed step, a sequence of them, and a sequence that has been verified.
- `call` and `rules`: one call, judged against every link.

The other signed statements are in `answers`, `revocation`, `correction`, `request` and `board`.
"""
