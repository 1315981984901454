"""Replay on several cores. Each run has a grant of its own, so runs can be played apart and added up."""

import multiprocessing
import os
import pickle
import signal
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent import futures
from itertools import chain, islice

from sayso.authority.policy import Policy
from sayso.errors import ConfigError
from sayso.replay.player import Names, Player, playing, replay
from sayso.replay.report import ReplayReport
from sayso.replay.transcripts import Transcript

_BATCH_BYTES = 2 << 20
_FEW = 3  # with fewer batches, it does not pay to start processes
_MAX_WORKERS = 4  # each takes some 45 MB, and one reader cannot feed many more


def _batches(transcripts: Iterable[Transcript]) -> Iterator[list[bytes]]:
    batch = []
    size = 0
    for transcript in transcripts:
        try:
            batch.append(pickle.dumps(transcript))
        except RecursionError:
            raise ConfigError(f"run {transcript.id}: JSON is nested too deeply", code="malformed") from None
        if (size := size + len(batch[-1])) > _BATCH_BYTES:
            yield batch
            batch = []
            size = 0
    yield batch


def _follow_parent() -> None:
    """Leave Ctrl-C to the parent, and never outlive it."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


def _play(batch: list[bytes], policy: Policy, within: str) -> tuple[ReplayReport, Names]:
    with playing(policy, within) as player:
        player.play_all(map(pickle.loads, batch))
    return player.report, player.seen


def _share(batches: Iterable[list[bytes]], policy: Policy, total: Player) -> None:
    workers = min(_MAX_WORKERS, os.cpu_count() or 1)
    pending: deque[futures.Future[tuple[ReplayReport, Names]]] = deque()
    with futures.ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _follow_parent) as pool:
        for batch in batches:
            pending.append(pool.submit(_play, batch, policy, str(total.guard.home.folder())))
            if len(pending) > workers + 1:  # read no further ahead, so that memory stays flat
                total.add(*pending.popleft().result())
        for future in pending:
            total.add(*future.result())


def replay_in_parallel(transcripts: Iterable[Transcript], policy: Policy) -> ReplayReport:
    """As `replay`, for runs from files. It may start processes, which import the program's main module."""
    if any(traits.once for traits in policy.traits.values()):  # a repeat shows only on one ledger
        return replay(transcripts, policy)
    batches = _batches(transcripts)
    with playing(policy) as total:
        waiting = deque(islice(batches, _FEW))
        if len(waiting) < _FEW:
            total.play_all(map(pickle.loads, chain(*waiting)))
        else:
            try:
                _share(chain((waiting.popleft() for _ in range(_FEW)), batches), policy, total)
            except futures.BrokenExecutor:
                raise ConfigError("a process of the replay was killed, perhaps for want of memory") from None
    total.check_spelling()
    return total.report
