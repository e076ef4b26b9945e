"""What one invocation was asked for, and where things are kept."""

import atexit
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

SOURCES = Path(__file__).resolve().parent.parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "freshet" / "bench"


@dataclass(frozen=True)
class Options:
    size: float
    queries: list[str] | None
    engines: list[str]

    def rows(self, usual: int) -> int:
        return max(100, round(usual * self.size))

    def seconds(self, usual: int) -> int:
        return max(1, round(usual * self.size))


def scratch_directory() -> Path:
    """A new directory on a real disk: /tmp is often memory, where a sync is free."""
    return Path(tempfile.mkdtemp(prefix="freshet-bench-", dir=os.environ.get("TMPDIR", "/var/tmp")))


def discard(directory: Path) -> None:
    """Frees its space now, and its files at exit.

    For minutes, ext4 without a journal steps over each deleted file to make a new one, which slows the next server.
    """
    for file in directory.rglob("*"):
        if file.is_file() and not file.is_symlink():
            os.truncate(file, 0)
    atexit.register(shutil.rmtree, directory, ignore_errors=True)
