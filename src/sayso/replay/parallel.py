"""Replay on several cores. Each run has a grant of its own, so runs can be played apart and added up."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor

from sayso.authority.policy import Policy
from sayso.errors import ConfigError
from sayso.replay.player import Names, Report, playing
from sayso.replay.transcripts import Transcript

BATCH_BYTES = 2 << 20
_MAX_WORKERS = 4  # each takes some 45 MB, and one reader cannot feed many more


def _batches(transcripts: Iterable[Transcript]) -> Iterator[list[bytes]]:
    batch, size = [], 0
    for transcript in transcripts:
        try:
            batch.append(pickle.dumps(transcript))
        except RecursionError:
            raise ConfigError(f"run {transcript.id}: JSON is nested too deeply", code="malformed") from None
        if (size := size + len(batch[-1])) > BATCH_BYTES:
            yield batch
            batch, size = [], 0
    yield batch


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _play(batch: list[bytes], policy: Policy) -> tuple[Report, Names]:
    with playing(policy) as player:
        player.play_all(map(pickle.loads, batch))
    return player.report, player.seen


def replay_in_parallel(transcripts: Iterable[Transcript], policy: Policy) -> Report:
    """As `replay`, for runs from files. It starts processes, which import the program's main module."""
    workers, spawning = min(_MAX_WORKERS, os.cpu_count() or 1), multiprocessing.get_context("spawn")
    pending: deque[Future[tuple[Report, Names]]] = deque()
    with playing(policy) as total, ProcessPoolExecutor(workers, spawning, _follow_parent) as pool:
        for batch in _batches(transcripts):
            pending.append(pool.submit(_play, batch, policy))
            if len(pending) > workers + 1:  # read no further ahead, so that memory stays flat
                total.add(*pending.popleft().result())
        for future in pending:
            total.add(*future.result())
    total.check_spelling()
    return total.report
