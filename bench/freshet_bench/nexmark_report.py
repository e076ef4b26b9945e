"""Nexmark's table, ratios and chart, from the trials on file."""

from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean

from . import dbsp
from .flink import BACKENDS, REFUSED
from .queries import QUERIES
from .results import TABLE_HEAD, Figure, Trial, number

Trials = dict[tuple[str, str], Trial]

ENGINES = {"freshet": "Freshet", "flink-rocksdb": "Flink, RocksDB", "flink-heap": "Flink, heap", dbsp.ENGINE: "dbsp"}
CAVEAT = (
    "Flink and dbsp store neither their input nor their output, and Freshet stores both, durably.\n"
    "On the other hand, Flink's CSV reader is slow (see q0)."
)


def markdown(trials: Trials) -> str:
    events = next(iter(trials.values())).events
    lines = [
        f"{events:,} events. Thousands of input rows a second, and peak resident memory in MB.\n",
        f"| query | {' | '.join(ENGINES.values())} | {' | '.join(f'MB: {name}' for name in ENGINES.values())} |",
        "|---|" + "--:|" * 2 * len(ENGINES),
    ]
    for name in _queries(trials):
        row = [trials.get((name, engine)) for engine in ENGINES]
        rates = ["" if not t else number(t.rate / 1000) if t.rate else "none" for t in row]
        peaks = [number(t.peak_mb) if t and t.peak_mb else "" for t in row]
        lines.append(f"| {name} {QUERIES[name].title} | {' | '.join(rates + peaks)} |")
    errors = [f"- {t.query} on {ENGINES[t.engine]}: {t.error}" for t in trials.values() if t.error]
    figures = [figure.markdown() for figure in (*_against_flink(trials), *_against_dbsp(trials))]
    blocks = [lines, errors, [TABLE_HEAD, *figures] if figures else [], [CAVEAT]]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def _queries(trials: Trials) -> list[str]:
    return [name for name in QUERIES if any((name, engine) in trials for engine in ENGINES)]


def _against_flink(trials: Trials) -> list[Figure]:
    """A query that Freshet fails makes every ratio a failure. One that Flink cannot run is left out, by name."""
    ours = {name: trial.rate for (name, engine), trial in trials.items() if engine == "freshet"}
    failed = [name for name, rate in ours.items() if not rate]
    figures = []
    against_faster: dict[str, float] = {}
    for engine, target in zip(BACKENDS, (10, 6), strict=True):
        theirs = {name: trials[name, engine] for name in ours if (name, engine) in trials}
        gains = {name: rate / t.rate for name, t in theirs.items() if t.rate and (rate := ours[name])}
        if not gains:
            continue
        for name, gain in gains.items():
            against_faster[name] = min(gain, against_faster.get(name, gain))
        mean = geometric_mean(gains.values())
        notes = [f"{len(gains)} of {len(QUERIES)} queries"]
        for name, trial in theirs.items():
            if not trial.rate:
                notes.append(f"Flink {'refuses' if trial.error.startswith(REFUSED) else 'fails'} {name}")
        if failed:
            notes.append(f"Freshet fails {', '.join(failed)}, and has {mean:.2f}x on the rest")
        measure = f"geometric mean against {ENGINES[engine]}"
        figures.append(Figure(measure, None if failed else mean, "x", at_least=target, detail="; ".join(notes)))
    if against_faster:
        name, gain = min(against_faster.items(), key=lambda item: item[1])
        measure = "the closest query, against the faster Flink"
        figures.append(Figure(measure, None if failed else gain, "x", at_least=3, detail=f"{name} at {gain:.2f}x"))
    return figures


def _against_dbsp(trials: Trials) -> list[Figure]:
    """A query that either engine fails makes both ratios failures."""
    both = [name for name in dbsp.CHECKED if (name, "freshet") in trials and (name, dbsp.ENGINE) in trials]
    gains = {}
    for name in both:
        if (ours := trials[name, "freshet"].rate) and (theirs := trials[name, dbsp.ENGINE].rate):
            gains[name] = ours / theirs
    mean = Figure("geometric mean against dbsp", None, "x", at_least=2)
    worst = Figure("the worst query, against dbsp", None, "x", at_least=1)
    if failed := [name for name in both if name not in gains]:
        return [replace(figure, detail=f"no ratio for {', '.join(failed)}") for figure in (mean, worst)]
    if not gains:
        return []
    each = ", ".join(f"{name} {gain:.2f}x" for name, gain in sorted(gains.items(), key=lambda item: item[1]))
    return [
        replace(mean, value=geometric_mean(gains.values()), detail=f"{len(gains)} of {len(dbsp.CHECKED)} queries"),
        replace(worst, value=min(gains.values()), detail=each),
    ]


def chart(trials: Trials, path: Path) -> None:
    from matplotlib import figure, rc_context

    names = _queries(trials)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "freshet", "font.family": "sans-serif"}):
        picture = figure.Figure(figsize=(11, 4.2), layout="constrained")
        axes = picture.subplots()
        colours = ("#0b6fb8", "#e08a1e", "#8c8c8c", "#3f9b5a")
        for shift, (engine, label), colour in zip((-1.5, -0.5, 0.5, 1.5), ENGINES.items(), colours, strict=True):
            rates = [(trial.rate or 0) / 1e6 if (trial := trials.get((name, engine))) else 0 for name in names]
            axes.bar([place + shift * 0.21 for place in range(len(names))], rates, 0.21, label=label, color=colour)
        axes.set_xticks(range(len(names)), names)
        axes.set_ylabel("million input rows a second")
        axes.set_xlabel(CAVEAT.replace("\n", " "), fontsize=8)
        axes.set_title(f"Nexmark, {next(iter(trials.values())).events:,} events", loc="left")
        axes.spines[["top", "right"]].set_visible(False)
        axes.margins(x=0.01)
        picture.legend(loc="outside upper right", ncols=len(ENGINES), frameon=False)
        picture.savefig(path, metadata={"Date": None})
