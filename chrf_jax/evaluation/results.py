"""Makes the contents of results.json, predictions.csv and classes.csv."""

import json
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from chrf_jax.data.dataset import Record
from chrf_jax.evaluation import classes, hierarchy, metrics, novelty
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.evaluation.selective import Rule
from chrf_jax.utils import files, tables
from chrf_jax.utils.taxonomy import Taxonomy

Results = dict[str, Any]

OUT_OF_FOLD = "out_of_fold"  # in place of a split, for a run that holds no test photos out


class Context(NamedTuple):
    """Says what was measured, and on what."""

    step: int
    split: str
    photos: Sequence[Record]  # the whole split, of which only the independent ones are answered
    data_note: str
    recipe_changes: Sequence[str]


def summarize(
    scored: ScoredPhotos | None, taxonomy: Taxonomy, context: Context, rule: Rule
) -> Results:
    """Gives what results.json holds. `scored` is None if every photo is left out."""
    examples = len(scored.ids) if scored else 0
    results = {
        "step": context.step,
        "split": context.split,
        "examples": examples,
        "left_out": len(context.photos) - examples,
        "split_fingerprint": split_fingerprint(
            (photo.id, *taxonomy.path(photo.labels)) for photo in context.photos
        ),
        "classes": dict(zip(taxonomy.levels, taxonomy.class_counts, strict=True)),
        **(_measures(scored, taxonomy, rule) if scored else {"top1": {}}),
        "new_visit": None,
        "before": None,
        "names": None,
        "unknown_classes": None,
        "full_benchmark": not context.data_note,
        "data_note": context.data_note,
        "recipe_changes": list(context.recipe_changes),
    }
    return _as_read(results)


def split_fingerprint(photos: Iterable[Sequence[str]]) -> str:
    """Hashes each photo's id and known names. Runs that agree in it were tested alike."""
    return files.checksum(json.dumps(list(photos)).encode())[:16]


def top1(scored: ScoredPhotos, taxonomy: Taxonomy) -> Results:
    """Gives only the top-1 accuracy of each level, with its interval."""
    best = metrics.best_classes(scored.main)
    labels = scored.labels
    scores = {
        "examples": len(labels),
        "top1": metrics.accuracy(scored.main, labels, taxonomy)["top1"],
        "intervals": metrics.intervals(best, labels, taxonomy, scored.groups)["top1"],
    }
    return _as_read(scores)


def _as_read(results: Results) -> Results:
    """Gives the results as a reader of the file has them, with lists in place of tuples."""
    return json.loads(json.dumps(results))


def _measures(scored: ScoredPhotos, taxonomy: Taxonomy, rule: Rule) -> Results:
    best = metrics.best_classes(scored.main)
    labels = scored.labels
    outputs = {
        name: metrics.accuracy(rankings, labels, taxonomy)
        for name, rankings in scored.outputs.items()
    }
    shares = None if scored.novelty_was_fitted_here else scored.novelty
    return {
        "groups": len(set(scored.groups)),
        "output": scored.main_output,
        **outputs[scored.main_output],
        "hardest": classes.hardest(scored, taxonomy),
        "class_mean": classes.mean_recall(scored, taxonomy),
        "intervals": metrics.intervals(best, labels, taxonomy, scored.groups),
        **metrics.tree_measures(best, labels, taxonomy),
        "outputs": outputs,
        "statistics": {name: 100 * float(each.mean()) for name, each in scored.statistics.items()},
        "calibration_photos": scored.calibration_photos,
        "sure_answers": hierarchy.sure_answers(scored, taxonomy, rule),
        **hierarchy.operating_curve(scored, taxonomy),
        "flagged_unknown": None if shares is None else metrics.percent(novelty.is_unknown(shares)),
    }


def as_files(
    results: Results,
    scored: ScoredPhotos | None,
    taxonomy: Taxonomy,
    trained: Sequence[Sequence[int]] | None,
) -> dict[str, bytes]:
    """Gives the files by name. results.json comes last, since it marks a run as finished."""
    texts = {}
    if scored:
        texts["predictions.csv"] = tables.as_csv(_prediction_rows(scored, taxonomy))
        by_class = [classes.ClassRow._fields, *classes.rows(scored, taxonomy, trained)]
        texts["classes.csv"] = tables.as_csv(by_class)
    texts["results.json"] = json.dumps(results, indent=2) + "\n"
    return {name: text.encode() for name, text in texts.items()}


def _prediction_rows(scored: ScoredPhotos, taxonomy: Taxonomy) -> list[Sequence[object]]:
    columns: dict[str, Sequence[object]] = {"id": scored.ids}
    quantity = "probability" if scored.calibration_photos else "score"
    for level, names, ranking, labels in zip(
        taxonomy.levels, taxonomy.names, scored.main, scored.labels.T, strict=True
    ):
        best = ranking.classes[:, 0]
        columns[f"true_{level}"] = [names[label] if label >= 0 else "" for label in labels]
        columns[f"predicted_{level}"] = [names[label] for label in best]
        columns[f"{quantity}_{level}"] = [f"{p:.6f}" for p in ranking.probabilities[:, 0]]
        right = np.where(best == labels, "1", "0")
        columns[f"right_{level}"] = np.where(labels >= 0, right, "").tolist()
    columns["group"] = scored.groups.tolist()
    if scored.novelty is not None:
        columns["novelty"] = [f"{share:.4f}" for share in novelty.at_finest(scored.novelty)]
    return [list(columns), *zip(*columns.values(), strict=True)]
