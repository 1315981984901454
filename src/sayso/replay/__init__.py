"""Put recorded transcripts through the real pipeline, to see what a policy would have refused."""

from sayso.replay.player import replay
from sayso.replay.recorded import read_ledger
from sayso.replay.report import ReplayReport
from sayso.replay.transcripts import Transcript, read_transcripts

__all__ = ["ReplayReport", "Transcript", "read_ledger", "read_transcripts", "replay"]
