"""Repeats a suite, and gives the median run of each thing that it measures."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace

from .results import Figure, Trial, number

Entry = Figure | Trial


def medians(run: Callable[[], Iterator[Entry]], count: int) -> Iterator[Entry]:
    """Each comes as soon as its last run is measured. Those that a failure kept from some run come at the end."""
    pending: dict[str, list[Entry]] = {}
    for turn in range(1, count + 1):
        for entry in run():
            name = entry.measure if isinstance(entry, Figure) else f"{entry.query} on {entry.engine}"
            print(f"run {turn} of {count}: {name}: {_outcome(entry)}", file=sys.stderr)
            pending.setdefault(name, []).append(entry)
            if len(pending[name]) == count:
                yield _median(pending.pop(name))
    yield from map(_median, pending.values())


def _value(entry: Entry) -> float | None:
    return entry.value if isinstance(entry, Figure) else entry.rate


def _outcome(entry: Entry) -> str:
    if isinstance(entry, Figure):
        return entry.detail if entry.value is None else number(entry.value) + entry.unit
    return entry.error if entry.rate is None else f"{number(entry.rate)} rows/s"


def _median(entries: list[Entry]) -> Entry:
    """One failure fails them all. Of an even number, the worse of the middle two counts."""
    for entry in entries:
        if _value(entry) is None:
            return entry
    ordered = sorted(entries, key=lambda entry: _value(entry) or 0)
    is_less_better = isinstance(entries[0], Figure) and entries[0].at_most is not None
    middle = ordered[len(ordered) // 2 if is_less_better else (len(ordered) - 1) // 2]
    if isinstance(middle, Trial) or len(ordered) == 1:
        return middle
    spread = f"{len(ordered)} runs, {_outcome(ordered[0])} to {_outcome(ordered[-1])}"
    return replace(middle, detail="; ".join(filter(None, (middle.detail, spread))))
