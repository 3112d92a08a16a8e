"""results.json, predictions.csv and classes.csv."""

import json
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from chrf_jax.base import tables
from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.evaluation import classes, hierarchy, metrics, novelty
from chrf_jax.evaluation.answering import Rule
from chrf_jax.evaluation.answers import Answers

Results = dict[str, Any]

USUAL_RULE = Rule(0.9, 0.9)


def summarize(
    answers: Answers,
    taxonomy: Taxonomy,
    step: int,
    split: str,
    data_note: str,
    recipe_changes: Sequence[str],
    rule: Rule | None = None,
    near_training: Sequence[bool] = (),
) -> Results:
    """Sure answers are measured if the run is calibrated, or if `rule` asks for it.

    near_training: [images], true for those that share a group with a training photo.
    """
    rule = rule or (USUAL_RULE if answers.calibration_photos else None)
    labels, best = answers.labels, metrics.best_classes(answers.main)
    outputs = {
        name: metrics.accuracy(rankings, labels, taxonomy)
        for name, rankings in answers.outputs.items()
    }
    shares = None if answers.set_novelty else answers.novelty
    results = {
        "step": step,
        "split": split,
        "examples": len(labels),
        "groups": len(set(answers.groups)),
        "classes": dict(zip(taxonomy.levels, taxonomy.class_counts, strict=True)),
        "output": answers.main_output,
        **outputs[answers.main_output],
        "class_mean": classes.mean_recall(answers, taxonomy),
        "intervals": metrics.intervals(best, labels, taxonomy, answers.groups),
        "without_duplicates": _apart(answers, taxonomy, near_training),
        **metrics.tree_measures(best, labels, taxonomy),
        "outputs": outputs,
        "statistics": {name: 100 * float(each.mean()) for name, each in answers.statistics.items()},
        "calibration_photos": answers.calibration_photos,
        "sure_answers": rule and hierarchy.sure_answers(answers, taxonomy, rule),
        **hierarchy.operating_curve(answers, taxonomy),
        "flagged_unknown": None if shares is None else metrics.percent(novelty.is_unknown(shares)),
        "unknown_classes": None,
        "full_benchmark": not data_note,
        "data_note": data_note,
        "recipe_changes": list(recipe_changes),
    }
    return json.loads(json.dumps(results))  # as a reader of the file has it


def _apart(answers: Answers, taxonomy: Taxonomy, near: Sequence[bool]) -> Results | None:
    if not any(near):
        return None
    if not (kept := ~np.array(near)).any():
        return {"examples": 0}
    rankings, labels = jax.tree.map(lambda each: each[kept], (answers.main, answers.labels))
    intervals = metrics.intervals(
        metrics.best_classes(rankings), labels, taxonomy, answers.groups[kept]
    )
    return {
        "examples": len(labels),
        **metrics.accuracy(rankings, labels, taxonomy),
        "intervals": intervals,
    }


def as_files(
    results: Results, answers: Answers, taxonomy: Taxonomy, trained: Sequence[Sequence[int]] | None
) -> dict[str, bytes]:
    """results.json comes last, since it marks a run as finished."""
    columns: dict[str, Sequence[object]] = {"id": answers.ids}
    for level, names, ranking, labels in zip(
        taxonomy.levels, taxonomy.names, answers.main, answers.labels.T, strict=True
    ):
        best = ranking.classes[:, 0]
        columns[f"true_{level}"] = [names[label] if label >= 0 else "" for label in labels]
        columns[f"predicted_{level}"] = [names[label] for label in best]
        columns[f"probability_{level}"] = [f"{p:.6f}" for p in ranking.probabilities[:, 0]]
        columns[f"right_{level}"] = np.where(
            labels < 0, "", np.where(best == labels, "1", "0")
        ).tolist()
    columns["group"] = answers.groups.tolist()
    if answers.novelty is not None:
        columns["novelty"] = [f"{share:.4f}" for share in answers.novelty[:, -2]]
    by_class = [classes.ClassRow._fields, *classes.rows(answers, taxonomy, trained)]
    return {
        "predictions.csv": tables.as_csv(
            [list(columns), *zip(*columns.values(), strict=True)]
        ).encode(),
        "classes.csv": tables.as_csv(by_class).encode(),
        "results.json": (json.dumps(results, indent=2) + "\n").encode(),
    }
