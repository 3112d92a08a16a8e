"""`chrf compare`"""

import argparse
from collections.abc import Iterator

from chrf_jax.base import tables
from chrf_jax.runs.folder import Run
from chrf_jax.studies.comparison import Group, compare

LEGEND = (
    "Top-1 in percent: the mean over seeds ± their standard deviation. A difference is paired by "
    "image,\nand its 95% interval covers the choice of test images, not that of seeds.\n"
)


def run(flags: argparse.Namespace) -> None:
    tests = compare([Run.open(path) for path in flags.runs])
    if flags.format == "csv":
        print(tables.as_csv(_csv_rows(tests)), end="")
    else:
        print("\n".join([*map(_markdown, tests), LEGEND]), end="")


def _markdown(groups: list[Group]) -> str:
    first = groups[0]
    rows = [["group", "figure", *first.measures[:-1], "wAP"]]
    for group in groups:
        cells = [f"{mean:.1f}" for mean in group.means()]
        if (deviations := group.deviations()) is not None:
            cells = [f"{mean} ± {d:.1f}" for mean, d in zip(cells, deviations, strict=True)]
        seeds = f"seed{'s' * (len(group.seeds) > 1)} {', '.join(map(str, group.seeds))}"
        rows.append([group.name, f"measured, {seeds}", *cells])
        if (figures := group.published()) is not None:
            label = "published" + (
                f" (ours is {', '.join(group.caveats())})" * bool(group.caveats())
            )
            absent = "" if figures else "not available"
            rows.append(["", label, *(str(figures.get(name, absent)) for name in group.measures)])
        if group is not first:
            gains = [
                f"{d:+.1f} ({low:+.1f} to {high:+.1f})" for d, low, high in group.gains_over(first)
            ]
            rows.append(["", f"difference from {first.name}", *gains])
    text = tables.as_markdown(rows)
    changes = [(g.name, change) for g in groups[1:] for change in g.changes_from(first)]
    if changes:
        text += "\n" + tables.as_markdown([("group", f"what differs from {first.name}"), *changes])
    return text


def _csv_rows(tests: list[list[Group]]) -> Iterator[list[object]]:
    yield [
        *("group", "seeds", "measure", "mean", "deviation", "published", "caveats"),
        *("versus", "difference", "low", "high", "changes"),
    ]
    for first, *others in tests:
        for group in first, *others:
            means, deviations, gains = group.means(), group.deviations(), group.gains_over(first)
            changes = "; ".join(group.changes_from(first))
            for index, measure in enumerate(group.measures):
                paired = [first.name, *(round(number, 3) for number in gains[index]), changes]
                yield [
                    group.name,
                    " ".join(map(str, group.seeds)),
                    measure,
                    round(means[index], 3),
                    "" if deviations is None else round(deviations[index], 3),
                    (group.published() or {}).get(measure, ""),
                    "; ".join(group.caveats()),
                    *([""] * len(paired) if group is first else paired),
                ]
