"""results.json, predictions.csv, and the tables that show them."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from chrf_jax.base import tables
from chrf_jax.base.taxonomy import Taxonomy
from chrf_jax.evaluation import metrics
from chrf_jax.evaluation.answers import Answers

Results = dict[str, Any]

USUAL_CONFIDENCE = 0.9


def summarize(
    answers: Answers,
    taxonomy: Taxonomy,
    step: int,
    split: str,
    data_note: str,
    recipe_changes: Sequence[str],
    min_confidence: float | None = None,
) -> Results:
    """Sure answers are measured if the run is calibrated, or if `min_confidence` asks for it."""
    if min_confidence is None and answers.calibration_photos:
        min_confidence = USUAL_CONFIDENCE
    sure = None
    if min_confidence is not None:
        tree = answers.outputs["tree"]
        sure = metrics.sure_answers(tree, answers.labels, taxonomy, min_confidence)
    labels, best = answers.labels, metrics.best_classes(answers.main)
    outputs = {
        name: metrics.accuracy(rankings, labels, taxonomy)
        for name, rankings in answers.outputs.items()
    }
    return {
        "step": step,
        "split": split,
        "examples": len(labels),
        "classes": dict(zip(taxonomy.levels, taxonomy.class_counts, strict=True)),
        "output": answers.main_output,
        **outputs[answers.main_output],
        "intervals": metrics.intervals(best, labels, taxonomy),
        **metrics.tree_measures(best, labels, taxonomy),
        "outputs": outputs,
        "statistics": {name: 100 * float(each.mean()) for name, each in answers.statistics.items()},
        "calibration_photos": answers.calibration_photos,
        "sure_answers": sure,
        "full_benchmark": not data_note,
        "data_note": data_note,
        "recipe_changes": list(recipe_changes),
    }


def as_stored(results: Results) -> Results:
    return json.loads(json.dumps(results))


def as_files(results: Results, answers: Answers, taxonomy: Taxonomy) -> dict[str, bytes]:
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
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    return {
        "predictions.csv": tables.as_csv(rows).encode(),
        "results.json": (json.dumps(results, indent=2) + "\n").encode(),
    }


def render(results: Results) -> str:
    """Markdown that also reads well in a terminal. It ends with the main table."""
    lines = [f"{results['examples']} {results['split']} images at step {results['step']}."]
    if results["data_note"]:
        lines.append(results["data_note"])
    if results["recipe_changes"]:
        lines.append(
            f"The recipe differs from the paper's: {'; '.join(results['recipe_changes'])}."
        )
    lines.append(
        f"Right at all levels: {results['all_levels_right']:.1f}%. "
        f"Contradicting the tree: {results['contradictions']:.1f}%."
    )
    if results["mistake_height"] is not None:
        lines[-1] += f" Mean height of a mistake: {results['mistake_height']:.2f} levels."
    parts = ["\n".join(lines) + "\n"]
    if results["statistics"]:
        means = [(name, f"{mean:.1f}") for name, mean in results["statistics"].items()]
        parts.append(tables.as_markdown([("statistic", "mean, %"), *means]))
    if results["sure_answers"]:
        parts.append(tables.as_markdown(_sure_rows(results["sure_answers"])))
    return "\n".join([*parts, tables.as_markdown(_accuracy_rows(results))])


def _sure_rows(sure: dict[str, Any]) -> list[list[str]]:
    header = f"deepest level that is {100 * sure['min_confidence']:g}% sure"
    rows = [[header, "photos, %", "right, %", "expected, %"]]
    for name, row in [*sure["levels"].items(), ("any of them", sure)]:
        figures = row["share"], row["right"], row["probability"]
        rows.append([name, *("" if figure is None else f"{figure:.1f}" for figure in figures)])
    return rows


def _accuracy_rows(results: Results) -> list[list[str]]:
    levels = (f"{level} ({results['classes'][level]})" for level in results["top1"])
    rows = [["output", "measure", *levels, "wAP"]]
    for name in sorted(results["outputs"], key=lambda name: name != results["output"]):
        scores = results["outputs"][name]
        top1 = [*scores["top1"].values(), scores["wap"]]
        rows.append([name, "top-1", *(f"{value:.1f}" for value in top1)])
        if name == results["output"]:
            spans = [*results["intervals"]["top1"].values(), results["intervals"]["wap"]]
            rows.append(["", "95% interval", *(f"{low:.1f} to {high:.1f}" for low, high in spans)])
        rows.append(["", "top-5", *(f"{value:.1f}" for value in scores["top5"].values()), ""])
    return rows
