"""How a forked child learns that the run which it inherited has ended. A pool's workers outlive a run."""

import os


class Lifeline:
    """One byte of memory that a process shares with its children. Only that process can cut it."""

    def __init__(self) -> None:
        import mmap

        self._owner = os.getpid()
        self._byte = mmap.mmap(-1, 1)

    @property
    def is_cut(self) -> bool:
        """Whether the process that made it has cut it."""
        return bool(self._byte[0])

    def cut(self) -> None:
        """Tell every child. In a child this does nothing."""
        if os.getpid() == self._owner:
            self._byte[0] = 1
