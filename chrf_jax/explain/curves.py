"""metrics.jsonl as charts in SVG."""

import math
from collections import defaultdict

import numpy as np

from chrf_jax.explain.markup import Markup, tag
from chrf_jax.runs.folder import Run

TITLES = {
    "loss": "Loss",
    "cross_entropy": "Cross-entropy",
    "val/top1": "Validation top-1, %",
    "rate": "Learning rate",
}
COLOURS = "#2f62c9", "#e07b00", "#1b8a5a", "#c2378b", "#7a5cc9", "#7b6a3a"
WIDTH, HEIGHT, LEFT, RIGHT, TOP, BOTTOM = 340, 190, 50, 322, 8, 156
MOST_POINTS = 200

Chart = dict[str, np.ndarray]  # a line's [points, 2]: step and value


def read(run: Run) -> dict[str, Chart]:
    rows = run.metrics()
    charts: dict[str, Chart] = defaultdict(dict)
    for key in dict.fromkeys(key for row in rows for key in row):
        for name, title in TITLES.items():
            if f"{key}/".startswith(f"{name}/"):
                points = [(r["step"], r[key]) for r in rows if math.isfinite(r.get(key, math.nan))]
                if points:
                    charts[title][key.removeprefix(name)[1:]] = _averaged(np.array(points))
    return {title: charts[title] for title in TITLES.values() if title in charts}


def draw(title: str, chart: Chart) -> Markup:
    ends = np.concatenate(list(chart.values())).max(0)
    x_ticks, y_ticks = map(_ticks, ends)
    scale = (RIGHT - LEFT) / max(ends[0], 1), (TOP - BOTTOM) / y_ticks[-1]
    parts, legend = [], []
    for value in y_ticks:
        y = round(BOTTOM + value * scale[1], 1)
        parts.append(tag("path", d=f"M{LEFT} {y}H{RIGHT}", class_="rule"))
        parts.append(tag("text", f"{value:g}", x=LEFT - 6, y=y + 4, text_anchor="end"))
    for step in x_ticks[(x_ticks <= ends[0]) & (x_ticks % 1 == 0)]:
        x = round(LEFT + step * scale[0], 1)
        parts.append(tag("text", f"{step:,.0f}", x=x, y=BOTTOM + 15, text_anchor="middle"))
    parts.append(tag("text", "step", x=(LEFT + RIGHT) / 2, y=HEIGHT - 4, text_anchor="middle"))
    for index, (name, points) in enumerate(chart.items()):
        colour = COLOURS[index % len(COLOURS)]
        path = "L".join(f"{x:.1f} {y:.1f}" for x, y in (LEFT, BOTTOM) + points * scale)
        parts.append(tag("path", d=f"M{path}h0", stroke=colour, class_="line"))  # h0 shows a dot
        if name:
            legend.append(tag("span", tag("span", "━ ", style=f"color:{colour}"), name))
    svg = tag("svg", parts, viewBox=f"0 0 {WIDTH} {HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), svg, tag("div", legend, class_="legend"))


def _averaged(points: np.ndarray) -> np.ndarray:
    return np.array(
        [part.mean(0) for part in np.array_split(points, min(len(points), MOST_POINTS))]
    )


def _ticks(end: float) -> np.ndarray:
    """Up to six round numbers, from 0 to `end` or just beyond."""
    end = end if end > 0 else 1
    power = 10 ** math.floor(math.log10(end / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if 5 * power * factor >= end)
    return step * np.arange(math.ceil(end / step) + 1)
