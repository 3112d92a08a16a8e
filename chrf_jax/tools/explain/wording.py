"""Puts measures.json into sentences and tables, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from chrf_jax.reporting import summary
from chrf_jax.reporting.blocks import Block, Table, Text
from chrf_jax.tools.explain.attention_means import NEAREST_PART
from chrf_jax.utils.errors import some

Measured = dict[str, Any]  # measures.json, or a part of it


class Measure(NamedTuple):
    definition: str
    number_format: str = ".1f"


MEASURES = {
    "coverage": Measure(
        "Coverage is the smallest part of the photo that holds half of the attention, in percent."
    ),
    "coverage_change": Measure(
        "The change of coverage is counted from the coarsest level. Below 0, attention narrows.",
        "+z.1f",
    ),
    "region_coverage": Measure(
        "A region is one of the masks that a level's map is made of. This is the coverage of one."
    ),
    "overlap": Measure(
        "Overlap is the attention that a level shares with the level above it, in percent."
    ),
    "on_bird": Measure("This is the attention that falls in the box around the bird, in percent."),
    "peak_on_bird": Measure("This is how often the map's peak falls in that box, in percent."),
    "nss": Measure(
        "NSS (normalised scanpath saliency) is how high the map is where people looked, in\n"
        "standard deviations above its mean. Chance is 0.",
        "z.2f",
    ),
    "correlation": Measure(
        "This is Pearson's correlation with the map of where people looked. Chance is 0.", "z.2f"
    ),
    "auc": Measure(
        "AUC is how often the map is higher where people looked than elsewhere. Chance is 0.5.",
        ".2f",
    ),
}
BASELINES = {"uniform": "even", "blob": "centre"}
SOURCES = {"model": "model", "people": "people"} | BASELINES


def for_terminal(measured: Measured) -> list[Block]:
    blocks = left_out(measured)
    for run in measured["runs"]:
        if len(measured["runs"]) > 1:
            blocks.append(Text(f"== {run['name']} =="))
        blocks += accuracy(run, measured)
        blocks += attention(run, measured)
        blocks += looks(run, measured)
        blocks += game(run, measured)
    return blocks + given_photos(measured)


def accuracy(run: Measured, measured: Measured) -> list[Block]:
    """Gives the summary with which training ends."""
    if not run["results"]:
        return []
    blocks = summary.of_results(run["results"], run["preset"])
    if measured["split"]:
        return blocks
    origin = Text("Your photos have no labels, so the accuracy is from the run's own test.")
    return [origin, *blocks]


def left_out(measured: Measured) -> list[Block]:
    unknown = measured["unknown_classes"]
    if not unknown:
        return []
    photos = _count(sum(unknown.values()), "photo")
    classes = _count(len(unknown), "class", "classes")
    names = some(unknown)
    return [Text(f"Left out: {photos} of {classes} that the model does not know ({names}).")]


def given_photos(measured: Measured) -> list[Block]:
    """Says how many of the user's photos were drawn."""
    given = measured["given"]
    if not given:
        return []
    found = given["found"]
    if given["drawn"] == found:
        return [Text(f"Drew the {_count(found, 'photo')} given.")]
    text = f"Drew {given['drawn']:,} of the {found:,} photos given."
    unreadable = found - given["passed_over"] - given["drawn"]
    if unreadable:
        text += f" {_count(unreadable, 'file')} could not be read."
    if given["passed_over"]:
        text += (
            " Those from folders were taken evenly, in order of name.\n"
            f"To draw them all, add --examples={found}."
        )
    return [Text(text)]


def attention(run: Measured, measured: Measured) -> list[Block]:
    """Gives a table for each measure, under its definition."""
    levels = measured["levels"]
    kind = "test photo" if measured["split"] else "given photo"
    introduction = (
        "Attention is a map of how much each place in a photo counts for the model's guess.\n"
        f"These are means over {_count(measured['photos'], kind)}, and ± gives their 95% interval. "
        "For comparison,\n'even' is a map that is the same everywhere, and 'centre' is a blob in "
        "the middle of the photo."
    )
    blocks: list[Block] = [Text(introduction)]
    blocks += narrowing(run, levels)
    if run["empty_maps"]:
        counts = ", ".join(f"{count} at {level}" for level, count in run["empty_maps"].items())
        blocks.append(Text(f"Maps that are 0 everywhere are not measured: {counts}."))
    return blocks + _measure_tables(run["measures"], levels) + _nearest_parts(run, levels)


def looks(run: Measured, measured: Measured) -> list[Block]:
    """Sets people's attention beside the model's, on the photos at which people looked."""
    blocks = _gaze_counts(measured) + _lacking_samples(measured)
    if run["beside_people"]:
        introduction = (
            "Here the model is set beside people. All figures in a row are means over the same\n"
            "photos: those at which people looked for that level."
        )
        blocks.append(Text(introduction))
        blocks += _measure_tables(run["beside_people"], measured["levels"])
    return blocks


def narrowing(run: Measured, levels: Sequence[str]) -> list[Block]:
    """Says whether attention narrows from the coarsest level to the finest."""
    by_level = run["measures"].get("coverage_change", {}).get("model", {})
    change = by_level.get(levels[-1])
    if not change or not change["interval"]:
        return []
    low, high = change["interval"]
    if high < 0:
        trend = "narrows"
    elif low > 0:
        trend = "widens"
    else:
        trend = "neither narrows nor widens clearly"
    return [Text(f"From {levels[0]} to {levels[-1]}, attention {trend}.")]


def game(run: Measured, measured: Measured) -> list[Block]:
    """Sets people's answers in saved games beside the model's."""
    scores = run["game"]
    if not scores:
        return []
    players = _count(measured["game"]["players"], "player")
    answers = _count(measured["game"]["answers"], "answer")
    introduction = (
        f"{players} gave {answers}, and the model chose among the same names.\n"
        "These are the right answers in percent, with 95% intervals. Chance is a blind guess."
    )
    rows = [["level", "answers", "chance", "people", "model", "people's median seconds"]]
    for level, score in scores["levels"].items():
        rows.append(
            [
                level,
                str(score["answers"]),
                f"{score['chance']:.1f}",
                _percent_right(score["people"]),
                _percent_right(score["model"]),
                f"{score['people_seconds']:.1f}",
            ]
        )
    note = f"The model took {scores['model_seconds']:.2g} seconds a photo, for all levels at once."
    if scores["with_unknown_choices"]:
        unknown = _count(scores["with_unknown_choices"], "answer")
        note += f" Left out: {unknown} with a choice that the model does not know."
    return [Text(introduction), Table(rows), Text(note)]


def _gaze_counts(measured: Measured) -> list[Block]:
    gaze = measured["gaze"]
    if not gaze:
        return []
    counts = f"{gaze['used']} of {gaze['rows']}"
    if measured["game"] and measured["game"]["looks"] == "clicks":
        caveat = "Clicks are not gaze: they are few and chosen."
        return [Text(f"{counts} clicks fall on these photos. {caveat}")]
    return [Text(f"{counts} points at which people looked fall on these photos.")]


def _lacking_samples(measured: Measured) -> list[Block]:
    games = measured["game"]
    if not games or not games["lacking_samples"]:
        return []
    counts = f"{games['lacking_samples']:,} of {_count(games['answers'], 'question')}"
    return [Text(f"The tracker's recording misses all or part of {counts}.", "fault")]


def _measure_tables(means: Measured, levels: Sequence[str]) -> list[Block]:
    blocks: list[Block] = []
    for key, measure in MEASURES.items():
        if key in means:
            blocks.append(Text(measure.definition))
            blocks.append(_measure_table(means[key], levels, measure.number_format))
    return blocks


def _measure_table(by_source: Measured, levels: Sequence[str], number_format: str) -> Table:
    sources = [source for source in SOURCES if source in by_source]
    rows = [["level", "photos"] + [SOURCES[source] for source in sources]]
    for level in levels:
        if level in by_source["model"]:
            photos = by_source["model"][level]["photos"]
            cells = [_mean(by_source[source][level], number_format) for source in sources]
            rows.append([level, f"{photos:,}", *cells])
    return Table(rows)


def _nearest_parts(run: Measured, levels: Sequence[str]) -> list[Block]:
    """Gives nothing for data without parts. People's peaks are only in measures.json."""
    rows = []
    for key, by_source in run["measures"].items():
        if not key.startswith(NEAREST_PART):
            continue
        entries = [by_source["model"].get(level) for level in levels]
        for baseline in BASELINES:
            # A baseline is the same at each level, but for photos whose map was empty.
            entries.append(max(by_source[baseline].values(), key=lambda entry: entry["photos"]))
        cells = [f"{entry['mean']:.0f}" if entry else "" for entry in entries]
        rows.append([key.removeprefix(NEAREST_PART), *cells])
    if not rows:
        return []
    definition = "This is how often each part of the bird is nearest the map's peak, in percent."
    header = ["part", *levels, *BASELINES.values()]
    return [Text(definition), Table([header, *rows])]


def _mean(entry: Measured, number_format: str) -> str:
    mean = format(entry["mean"], number_format)
    if not entry["interval"]:
        return mean
    margin = format(entry["interval"][1] - entry["mean"], number_format.removeprefix("+"))
    return f"{mean} ± {margin}"


def _percent_right(entry: Measured) -> str:
    low, high = entry["interval"]
    return f"{entry['right']:.1f} ({low:.1f} to {high:.1f})"


def _count(number: int, singular: str, plural: str = "") -> str:
    noun = singular if number == 1 else plural or f"{singular}s"
    return f"{number:,} {noun}"
