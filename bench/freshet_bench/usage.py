"""What a process uses, as Linux reports it."""

import os
import time
from contextlib import suppress
from pathlib import Path

MB = 1 << 20


class Usage:
    def __init__(self, pid: int) -> None:
        self._proc = Path("/proc") / str(pid)
        # What clock_getcpuclockid(3) gives. /proc counts only in hundredths of a second.
        self._cpu_clock = ~pid << 3 | 2

    def resident_mb(self) -> float:
        return self._status("VmRSS") / 1024

    def peak_mb(self) -> float:
        return self._status("VmHWM") / 1024

    def reset_peak(self) -> None:
        (self._proc / "clear_refs").write_text("5")

    def threads(self) -> int:
        return self._status("Threads")

    def handles(self) -> int:
        return len(os.listdir(self._proc / "fd"))

    def core_percent(self, seconds: float) -> float:
        """Waits that long, and gives the share of one core used meanwhile."""
        before = self.cpu_seconds()
        time.sleep(seconds)
        return 100 * (self.cpu_seconds() - before) / seconds

    def cpu_seconds(self) -> float:
        return time.clock_gettime(self._cpu_clock)

    def _status(self, field: str) -> int:
        return int((self._proc / "status").read_text().partition(f"\n{field}:")[2].split()[0])


def disk_mb(directory: Path) -> float:
    total = 0
    for parent, _, names in os.walk(directory):
        for name in names:
            with suppress(FileNotFoundError):
                total += os.stat(os.path.join(parent, name)).st_blocks * 512
    return total / MB
