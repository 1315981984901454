"""Run the same tasks on many nodes, and set what each node reports against ground truth.

`harness` runs the rounds, `nodes` reaches each machine, `trials` judges each result, and `tally` counts them.
A node's claim of success is never taken on trust.
"""

from sayso.crossnode.harness import demo_nodes, run
from sayso.crossnode.nodes import Job, Node, Reply
from sayso.crossnode.tasks import Task, built_in_tasks, parse_tasks

__all__ = ["Job", "Node", "Reply", "Task", "built_in_tasks", "demo_nodes", "parse_tasks", "run"]
