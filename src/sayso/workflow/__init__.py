"""A small graph runner, in which each node is a guarded call.

`graph` checks the graph and orders its nodes, and `nodes` turns each one into a call.
"""

from sayso.workflow.graph import Workflow

__all__ = ["Workflow"]
