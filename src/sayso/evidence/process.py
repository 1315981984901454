"""Running a program within limits of time and output.

No shell reads the arguments. A program that passes a limit is killed, with its whole process group.
"""

import os
import selectors
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

MAX_BYTES = 16 << 20


class Finished(NamedTuple):
    """A program's exit code, standard output and standard error."""

    code: int
    output: str
    errors: str

    def complaint(self) -> str:
        """The exit code, with the last line of standard error."""
        return ": ".join([f"exit code {self.code}", *self.errors.strip()[-300:].splitlines()[-1:]])


def run_program(
    argv: Sequence[str], timeout: float, *, cwd: str | None = None, env: Mapping[str, str] | None = None
) -> Finished:
    """Run a program to its end.

    Raises `TimeoutError` if it takes too long, and `ValueError` if it writes too much.
    """
    with subprocess.Popen(
        argv,
        bufsize=0,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        cwd=cwd,
        env=env,
        start_new_session=True,
    ) as process:
        try:
            return _collect(process, timeout)
        except BaseException as error:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            if isinstance(error, subprocess.TimeoutExpired):
                raise TimeoutError(f"no answer within {timeout:g} s") from None
            raise


def _collect(process: subprocess.Popen[bytes], timeout: float) -> Finished:
    deadline = time.monotonic() + timeout
    output = bytearray()
    errors = bytearray()
    with selectors.PollSelector() as selector:
        for pipe, buffer in ((process.stdout, output), (process.stderr, errors)):
            assert pipe
            selector.register(pipe, selectors.EVENT_READ, buffer)
        exited = False
        while selector.get_map():
            if time.monotonic() > deadline:
                raise subprocess.TimeoutExpired(process.args, timeout)
            ready = selector.select(0 if exited else 0.05)
            if not ready:
                if exited:  # something that it left running holds the pipes open
                    break
                exited = process.poll() is not None
            for key, _ in ready:
                if chunk := os.read(key.fd, 1 << 16):
                    key.data.extend(chunk)
                else:
                    selector.unregister(key.fd)
            if len(output) + len(errors) > MAX_BYTES:
                raise ValueError(f"the output is over {MAX_BYTES >> 20} MiB")
    code = process.wait(max(0, deadline - time.monotonic()))
    return Finished(code, output.decode(errors="replace"), errors.decode(errors="replace"))
