"""Turns a run's metrics.jsonl into training curves."""

from chrf_jax.reporting import charts
from chrf_jax.runs.run import Run

TITLES = {
    "loss": "Loss",
    "cross_entropy": "Cross-entropy",
    "val/cross_entropy": "Cross-entropy on validation photos",
    "val/top1": "Right on validation photos, %",
    "rate": "Learning rate",
}


def read(run: Run) -> list[charts.Chart]:
    """Gives a chart for each title. A key such as `val/top1/genus` is its line `genus`."""
    rows = run.metrics()
    keys = dict.fromkeys(key for row in rows for key in row)
    found = []
    for prefix, title in TITLES.items():
        lines = {}
        for key in keys:
            if key != prefix and not key.startswith(f"{prefix}/"):
                continue
            points = charts.by_step(rows, key)
            if len(points):
                lines[key.removeprefix(prefix).removeprefix("/")] = points
        if lines:
            found.append(charts.Chart(title, lines))
    return found
