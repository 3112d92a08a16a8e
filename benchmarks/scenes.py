"""Measures the closer look on scenes whose subject is small, absent or one of two.

python benchmarks/scenes.py TRAINING_PHOTOS SCENES.csv [--config=fast] [--set KEY=VALUE]

The table of scenes has the columns `path`, `scene` and `species`. `scene` is any word for a kind
of scene, such as `1/16`. Those called `empty` have no species, and those called `two` have two,
joined by `;`. It prints a line of JSON for each kind.
"""

import argparse
import csv
import json
import pathlib
import tempfile
import time
from collections import defaultdict

from scipy.stats import mannwhitneyu

import chrf_jax


def best_guess(entry: dict) -> str:
    return list(entry["levels"].values())[-1][0]["name"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("training")
    parser.add_argument("scenes", type=pathlib.Path)
    parser.add_argument("--config", default="fast")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = parser.parse_args()
    by_scene = defaultdict(dict)
    with open(flags.scenes, encoding="utf-8") as file:
        for row in csv.DictReader(file):
            by_scene[row["scene"]][str(flags.scenes.parent / row["path"])] = row["species"]
    settings = {"data.root": flags.training, "data.test_share": 0}
    settings |= dict(pair.split("=", 1) for pair in flags.set)
    with tempfile.TemporaryDirectory() as scratch:
        model = chrf_jax.train(flags.config, settings, scratch)

    novelties = {}
    for scene, truths in by_scene.items():
        subjects = 2 if scene == "two" and model.run.settings.images.closer_look else 1
        model.predict(next(iter(truths)))  # which compiles
        began = time.perf_counter()
        entries = model.predict(list(truths), subjects=subjects)
        seconds = time.perf_counter() - began
        guesses = defaultdict(set)
        for entry in entries:
            guesses[entry["path"]].add(best_guess(entry))
        novelties[scene] = [entry["novelty"] or 0 for entry in entries]
        figures = {
            "scene": scene,
            "photos": len(truths),
            "right": sum(guesses[path] == set(names.split(";")) for path, names in truths.items()),
            "answered": len({entry["path"] for entry in entries if entry["answer"]}),
            "called_empty": sum(best_guess(entry) == "empty" for entry in entries),
            "photos_per_s": round(len(truths) / seconds, 1),
        }
        print(json.dumps(figures), flush=True)
    empty = novelties.pop("empty", None)
    for scene, others in novelties.items() if empty else ():
        auroc = 100 * mannwhitneyu(empty, others).statistic / len(empty) / len(others)
        print(json.dumps({"scene": scene, "auroc_against_empty": round(auroc, 1)}))


if __name__ == "__main__":
    main()
