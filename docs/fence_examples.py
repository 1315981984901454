"""A Griffe extension that shows each docstring's "Example:" section as code in the Python reference."""

import re

import griffe

EXAMPLE = re.compile(r"^Example:\n((?:(?: {4}.*)?\n)+)", re.MULTILINE)


class FenceExamples(griffe.Extension):
    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = EXAMPLE.sub(fenced, obj.docstring.value + "\n")


def fenced(match):
    return f"Example:\n    ```python\n{match[1].rstrip()}\n    ```\n\n"
