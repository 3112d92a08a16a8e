"""A run's results in plain words, for the terminal, the model card and the pages alike."""

from collections.abc import Iterator, Sequence

from chrf_jax.evaluation import published
from chrf_jax.evaluation.results import OUT_OF_FOLD, Results
from chrf_jax.reporting.blocks import Block, Table, Text
from chrf_jax.utils.errors import some

FEATURES = "regions", "class_token", "joint_embedding"
FAINT_VOTE = 0.05  # of the names, whose usual weight is about 0.5
HARDEST = 3  # classes that are named
PAPERS_MEASURES = (
    "Top-1 is the percentage of photos whose best guess is right. wAP is the mean of the levels' "
    "top-1, each weighted by its number of classes. An interval allows for the luck of which "
    "photos were tested."
)
TO_MEASURE = "To measure the model, give other photos to chrf eval, as --data."


def of_results(results: Results, preset: str) -> list[Block]:
    """A paper's preset gets the paper's measures. The rest is in results.json."""
    blocks: list[Block] = []
    if results["new_visit"]:
        blocks.append(Text(_new_visit(results["new_visit"])))
    if not results["examples"]:
        blocks += map(Text, _nothing_measured(results))
    elif published.is_from_a_paper(preset):
        blocks += Text(_photos(results)), _papers_table(results), Text(PAPERS_MEASURES)
        blocks += map(Text, _unlike_the_paper(results))
    else:
        blocks += Text(_photos(results)), _plain_table(results)
    if results["examples"]:
        blocks += map(Text, [*_answers(results), *_int8(results), *_hardest(results["hardest"])])
    if results["unknown_classes"]:
        blocks.append(Text(_unknown_classes(results["unknown_classes"])))
    if results["names"] and results["examples"]:
        blocks += map(Text, _names(results["names"]))
    if results["before"]:
        blocks.append(Text(_before_and_after(results["before"])))
    return blocks


def _names(names: Results) -> Iterator[str]:
    if names["weights"]:
        shares = (_percent(100 * names["weights"][key]) for key in FEATURES)
        text = "It weighs the regions {}, the class token {} and the trunk that knows language {}."
        is_used = names["weights"]["names_prior"] or names["weights"]["names_vote"] > FAINT_VOTE
        verdict = "The names help, and are used." if is_used else "The names tell it nothing."
        yield f"{text.format(*shares)} {verdict}"
    if names["classes_without_photos"]:
        yield (
            f"Classes without training photos, which it knows only by name: "
            f"{names['classes_without_photos']:,}. Its probabilities for those are less sure."
        )


def _before_and_after(found: Results) -> str:
    photos = found["examples"]
    before, after = (_percent(100 * found[key] / photos) for key in ("right_before", "right_after"))
    return (
        f"On the same {_count(photos, 'test photo')}, the earlier model was right for {before} at "
        f"the finest level, and this one is for {after}.\n"
        f"Turned right: {found['turned_right']:,}. Turned wrong: {found['turned_wrong']:,}."
    )


def _new_visit(expected: Results) -> str:
    level, top1 = list(expected["top1"].items())[-1]
    return (
        f"On a new visit, expect it to be right about {_percent(top1)} of the time at the finest "
        f"level (likely range {_range(expected['intervals'][level])}).\n"
        f"That is how it named {expected['examples']:,} training photos, each without having "
        "learnt from the photos most like it."
    )


def _photos(results: Results) -> str:
    photos = _count(results["examples"], "photo")
    sentences = [
        {
            "test": f"Tested on {photos} that it had not seen.",
            "val": f"Tested on its validation split of {photos}.",
            "train": f"Tested on {photos} that it has learnt from, which flatter it.",
            OUT_OF_FOLD: f"Tested on {photos} out of fold: each was named by a fit without it.",
        }[results["split"]]
    ]
    if results["new_visit"]:
        sentences.append("They come from the same visits as the training photos.")
    if results["left_out"]:
        verb = "was" if results["left_out"] == 1 else "were"
        sentences.append(
            f"Another {results['left_out']:,} {verb} left out, as near-copies of training photos "
            "or from their groups."
        )
    return "\n".join(sentences)


def _nothing_measured(results: Results) -> Iterator[str]:
    if results["names"] and not results["names"]["weights"]:
        yield (
            f"This model knows its {results['names']['classes_without_photos']:,} classes by their "
            "names alone. It has not been tested or calibrated, so it gives scores and not "
            f"probabilities.\n{TO_MEASURE}"
        )
    elif results["split"] == OUT_OF_FOLD:
        yield (
            "No test photos were held out. Only --config=fast can measure itself on its training "
            f"photos, and it needs ten sightings or more.\n{TO_MEASURE}"
        )
    elif results["left_out"]:
        yield (
            f"All {results['left_out']:,} {results['split']} photos were left out, as near-copies "
            f"of training photos or from their groups.\n{TO_MEASURE}"
        )


def _plain_table(results: Results) -> Table:
    rows = [["level", "classes", "right", "likely range"]]
    for level, top1 in results["top1"].items():
        interval = results["intervals"]["top1"][level]
        rows.append([level, f"{results['classes'][level]:,}", _percent(top1), _range(interval)])
    return Table(rows)


def _papers_table(results: Results) -> Table:
    def row(name: str, classes: str, figure: float, interval: Sequence[float]) -> list[str]:
        return [name, classes, f"{figure:.1f}", "{:.1f} to {:.1f}".format(*interval)]

    intervals = results["intervals"]
    rows = [["level", "classes", "top-1", "95% interval"]]
    for level, top1 in results["top1"].items():
        rows.append(row(level, f"{results['classes'][level]:,}", top1, intervals["top1"][level]))
    return Table([*rows, row("wAP", "", results["wap"], intervals["wap"])])


def _unlike_the_paper(results: Results) -> Iterator[str]:
    if results["data_note"]:
        yield results["data_note"]
    if results["recipe_changes"]:
        yield f"The recipe differs from the paper's: {'; '.join(results['recipe_changes'])}."


def _answers(results: Results) -> Iterator[str]:
    """The table counts best guesses. An answer is a guess that the model is sure enough of."""
    sure = results["sure_answers"]
    if not sure or not results["calibration_photos"]:
        return
    aim = f"Answering only where it is {sure['min_confidence']:.0%} sure"
    if sure.get("accuracy"):
        aim = f"Aiming for {100 * sure['accuracy']:g}% right answers"
    if sure["right"] is None:
        yield f"{aim}, it answers none of these photos."
        return
    finest = list(sure["levels"].values())[-1]["share"]
    coarse = ""
    if _percent(finest) != _percent(sure["share"]):
        coarse = f" ({_percent(finest)} at the finest level)"
    text = (
        f"{aim}, it answers {_percent(sure['share'])} of these photos{coarse}.\n"
        f"Of those answers, {_percent(sure['right'])} are right."
    )
    if results["flagged_unknown"]:
        text += f" It calls {_percent(results['flagged_unknown'])} of the photos unknown."
    yield text


def _int8(results: Results) -> Iterator[str]:
    int8 = results.get("int8")
    if int8:
        losses = (
            f"{level} {loss:.2f} (photos turned wrong: {int8['turned_wrong'][level]}, "
            f"right: {int8['turned_right'][level]})"
            for level, loss in int8["loss"].items()
        )
        yield f"Points of accuracy lost to int8: {'; '.join(losses)}."


def _hardest(classes: Sequence[Results]) -> Iterator[str]:
    lines = [
        f"{each['name']} ({each['right']} of {each['photos']} right; taken for {each['taken_for']})"
        for each in classes[:HARDEST]
    ]
    if lines:
        yield "Hardest: " + ",\n         ".join(lines)


def _unknown_classes(found: Results) -> str:
    return (
        f"The data also has {_count(found['examples'], 'photo')} of classes that the model lacks: "
        f"{some(found['names'], 3)}.\n"
        f"It calls {_percent(found['flagged'])} of them unknown. It gives "
        f"{_percent(found['no_answer'])} no answer, {_percent(found['right_answer'])} a right "
        f"answer at a coarser level, and {_percent(found['wrong_answer'])} a wrong answer."
    )


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def _percent(value: float) -> str:
    return f"{_rounded(value)}%"


def _range(interval: Sequence[float]) -> str:
    return " to ".join(map(_rounded, interval))


def _rounded(percent: float) -> str:
    """Only a perfect score may read as 100, and only none as 0."""
    if 99.5 <= percent < 100 - 1e-9:
        return f"{min(percent, 99.9):.1f}"
    return f"{max(percent, 0.1):.1f}" if 1e-9 < percent <= 0.5 else f"{percent:.0f}"
