"""Figures and the file that keeps them: one JSON object a line, only ever appended to. The latest of a kind counts."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

TABLE_HEAD = "| measure | figure | target | verdict | from |\n|---|--:|--:|---|---|"


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float | None
    """None if measuring failed; `detail` then says why."""
    unit: str = ""
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def markdown(self) -> str:
        target, verdict = "", ""
        if self.value is None:
            verdict = "**failed**"
        if self.at_least is not None:
            target = f"≥ {self.at_least:g}{self.unit}"
            verdict = verdict or ("met" if (self.value or 0) >= self.at_least else "**missed**")
        if self.at_most is not None:
            target = f"≤ {self.at_most:g}{self.unit}"
            verdict = verdict or ("met" if (self.value or 0) <= self.at_most else "**missed**")
        figure = "" if self.value is None else number(self.value) + self.unit
        return f"| {self.measure} | {figure} | {target} | {verdict} | {self.detail} |"


@dataclass(frozen=True)
class Trial:
    """One Nexmark query on one engine."""

    query: str
    engine: str
    events: int
    rate: float | None = None
    """Input rows a second; None if the query was refused, failed or gave a wrong answer."""
    peak_mb: float | None = None
    error: str = ""


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def ratio(
    measure: str, ours: float, theirs: float, unit: str, *, at_least: float | None = None, at_most: float | None = None
) -> Figure:
    detail = f"{number(ours)} against {number(theirs)} {unit}"
    if theirs == 0:
        return Figure(measure, None, "x", at_least, at_most, detail)
    return Figure(measure, ours / theirs, "x", at_least, at_most, detail)


def describe(error: Exception) -> str:
    """The error as one cell of a table."""
    return f"{type(error).__name__}: {error}".strip().splitlines()[0].replace("|", "/")[:200]


class Results:
    def __init__(self, path: Path) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self.path = path

    def add(self, suite: str, size: float, started: float, entry: Figure | Trial) -> None:
        kind = "figure" if isinstance(entry, Figure) else "trial"
        with self.path.open("a") as file:
            print(json.dumps({"suite": suite, "size": size, "started": started, kind: asdict(entry)}), file=file)

    def figures(self, suite: str, size: float) -> list[Figure]:
        """Those of the suite's latest run at this size."""
        records = self._records(suite, size, "figure")
        return [Figure(**record["figure"]) for record in records if record["started"] == records[-1]["started"]]

    def trials(self, size: float) -> dict[tuple[str, str], Trial]:
        """The latest at this size, by query and engine, from any number of runs."""
        trials = (Trial(**record["trial"]) for record in self._records("nexmark", size, "trial"))
        return {(trial.query, trial.engine): trial for trial in trials}

    def _records(self, suite: str, size: float, kind: str) -> list[dict]:
        records = map(json.loads, self.path.read_text().splitlines())
        return [record for record in records if (record["suite"], record["size"]) == (suite, size) and kind in record]
