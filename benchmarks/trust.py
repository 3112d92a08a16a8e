"""Trials of whether the figures that a run prints are those that its user then sees.

python benchmarks/trust.py TRIAL DATA [OTHER_DATA] [--config=fast] [--set KEY=VALUE]

DATA must bring its own train and test splits. Each trial prints a line of JSON for each figure.
"""

import argparse
import json
import pathlib
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any
from unittest import mock

import numpy as np
from PIL import Image

import chrf_jax
from chrf_jax.data import splits
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.data.sources import open_dataset
from chrf_jax.evaluation import hierarchy
from chrf_jax.evaluation.selective import Rule, rule_for
from chrf_jax.inference import held_out
from chrf_jax.inference.model import score
from chrf_jax.training import mixing
from chrf_jax.utils import tables

Figures = Iterator[dict[str, Any]]


class Trials:
    def __init__(self, flags: argparse.Namespace, scratch: str) -> None:
        self.flags, self.scratch, self.made = flags, pathlib.Path(scratch), 0
        self.data = open_dataset("own", flags.data)
        self.finest = self.data.taxonomy.levels[-1]

    def table(
        self, data: Dataset, more: list[str], rows: Iterable[tuple[Record, list[str]]]
    ) -> str:
        levels, self.made = data.taxonomy.levels, self.made + 1
        lines = [
            [
                str(r.image),
                *(data.taxonomy.path(r.labels) + ("",) * len(levels))[: len(levels)],
                *cells,
            ]
            for r, cells in rows
        ]
        file = self.scratch / f"{self.made}.csv"
        file.write_text(tables.as_csv([["path", *levels, *more], *lines]))
        return str(file)

    def train(self, root: str, **data: str) -> chrf_jax.Model:
        overrides = {
            "data": {"root": root, **data},
            **dict(pair.split("=", 1) for pair in self.flags.set),
        }
        self.made += 1
        return chrf_jax.train(self.flags.config, overrides, workdir=self.scratch / str(self.made))

    def with_splits(self, train: Iterable[Record], test: Iterable[Record]) -> str:
        rows = [*((r, ["train"]) for r in train), *((r, ["test"]) for r in test)]
        return self.table(self.data, ["split"], rows)

    def tested(self, model: chrf_jax.Model) -> list[Record]:
        """The test photos that the run's own figures count."""
        dataset = splits.matched(model.run.training_data, self.data)
        return held_out.photos(model.run, self.data, dataset)

    def accuracy(self) -> Figures:
        """Top-1, claimed against real shares, and --accuracy against fixed thresholds."""
        model = self.train(self.flags.data)
        yield {
            key: model.results[key]
            for key in (
                "top1",
                "intervals",
                "class_mean",
                "haurc",
                "examples",
                "left_out",
                "flagged_unknown",
            )
        }
        yield model.results["sure_answers"]
        yield {"names": model.results["names"]}
        answers = score(model, self.tested(model))

        def under(rule: Rule) -> dict[str, Any]:
            sure = hierarchy.sure_answers(answers, self.data.taxonomy, rule)
            finest = {"finest_share": sure["levels"][self.finest]["share"]}
            return {
                key: sure[key] for key in ("min_confidence", "share", "right", "interval")
            } | finest

        for level, ranking, labels in zip(
            model.levels, answers.main, answers.labels.T, strict=True
        ):
            claimed, real = (
                ranking.probabilities[:, 0].mean(),
                np.mean(ranking.classes[:, 0] == labels),
            )
            yield {"level": level, "claimed": 100 * float(claimed), "real": 100 * real}
        fixed = [under(Rule(t, t)) for t in np.arange(1000) / 1000]
        for share in 0.9, 0.95, 0.99:
            ours = under(rule_for(model.run.calibration, accuracy=share))
            as_right = (each for each in fixed if (each["right"] or 0) >= (ours["right"] or 100))
            yield {
                "accuracy": share,
                **ours,
                "lowest_fixed_threshold_as_right": next(as_right, None),
            }
        if self.flags.other:
            yield {
                "other_data": model.evaluate(self.flags.other)["unknown_classes"] | {"names": None}
            }

    def probe(self) -> Figures:
        """scikit-learn's logistic regression on the standardised class and mean tokens."""
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        model = self.train(self.flags.data)
        cache = model.backend.trunk_cache(list(self.data.records()))

        def examples(records: list[Record]) -> tuple[list[np.ndarray], list[int]]:
            tokens = (cache.load(record).astype("f") for record in records)
            labels = [record.labels[-1] for record in records]
            return [np.r_[each[0], each[1:].mean(0)] for each in tokens], labels

        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        probe.fit(*examples(self.data.splits["train"]))
        yield {"top1": 100 * probe.score(*examples(self.tested(model)))}

    def unknown(self) -> Figures:
        """Every fourth class is left out of training."""
        train, test = (
            [r for r in self.data.splits[split] if r.labels[-1] % 4 != 3]
            for split in ("train", "test")
        )
        results = self.train(self.with_splits(train, test)).evaluate(self.flags.data)
        yield (
            {"known_flagged": results["flagged_unknown"]}
            | results["unknown_classes"]
            | {"names": None}
        )

    def names(self) -> Figures:
        """A checklist with no photos, with four a class, and with three classes in four."""
        tree, train, test = self.data.taxonomy, self.data.splits["train"], self.data.splits["test"]
        checklist = self.scratch / "checklist.csv"
        checklist.write_text(tree.as_csv())
        by_class = defaultdict(list)
        for record in train:
            by_class[record.labels].append(record)
        trials = {
            "names alone": [],
            "4 photos a class": [record for each in by_class.values() for record in each[:4]],
            "every fourth class withheld": [r for r in train if r.labels[-1] % 4 != 3],
        }
        for name, photos in trials.items():
            root = self.with_splits(photos, test) if photos else ""
            model = self.train(root, taxonomy=str(checklist))
            tested = self.tested(model)
            scored = score(model, tested)
            guesses = np.array(model.run.taxonomy.names[-1])[scored.main[-1].classes[:, 0]]
            truths = np.array(model.run.taxonomy.names[-1])[scored.labels[:, -1]]
            is_fourth = np.isin(truths, tree.names[-1][3::4])
            yield {
                "trial": name,
                "photos": len(tested),
                "top1": 100 * np.mean(guesses == truths),
                "of_every_fourth_class": 100 * np.mean((guesses == truths)[is_fourth]),
                "of_the_others": 100 * np.mean((guesses == truths)[~is_fourth]),
                "weights": model.results["names"]["weights"],
            }

    def meaningless(self) -> Figures:
        """Every class has a name such as `class_07`."""
        levels = self.data.taxonomy.levels
        rows = [
            [
                str(record.image),
                split,
                *(f"class_{n}{label:02}" for n, label in enumerate(record.labels)),
            ]
            for split, records in self.data.splits.items()
            for record in records
        ]
        table = self.scratch / "meaningless.csv"
        table.write_text(tables.as_csv([["path", "split", *levels], *rows]))
        results = self.train(str(table), level_columns=",".join(levels)).results
        yield {"top1": results["top1"], "weights": results["names"]["weights"]}

    def mixes(self) -> Figures:
        """The fit's own choice among the features' weights, and then each of them by force."""
        candidates = mixing.SHARES
        for allowed in candidates, *([shares] for shares in candidates):
            with mock.patch.object(mixing, "SHARES", allowed):
                results = self.train(self.flags.data).results
            yield {"top1": results["top1"][self.finest], "weights": results["names"]["weights"]}

    def coarse(self) -> Figures:
        """Every second training photo loses its finest label, and is kept or dropped."""
        train, test = self.data.splits["train"], self.data.splits["test"]
        stripped = [r._replace(labels=(*r.labels[:-1], -1)) for r in train[1::2]]
        for name, more in ("kept", stripped), ("dropped", []):
            yield {name: self.train(self.with_splits(train[::2] + more, test)).results["top1"]}

    def bursts(self) -> Figures:
        """Three crops of four photos of each of the first 21 classes, with no split."""
        rng, sightings, rows = np.random.default_rng(0), defaultdict(list), []
        for record in self.data.splits["train"]:
            sightings[record.labels].append(record)
        classes = sorted(sightings, key=lambda labels: labels[-1])[:21]
        for number, record in enumerate(r for labels in classes for r in sightings[labels][:4]):
            photo = Image.open(str(record.image)).convert("RGB")
            for crop in range(3):
                side = rng.uniform(0.7, 0.95)
                corner = rng.uniform(0, 1 - side, 2)
                file = self.scratch / f"{number}-{crop}.png"
                photo.crop(tuple(np.r_[corner, corner + side] * (2 * photo.size))).save(file)
                rows.append((record._replace(image=file), [f"s{number}"]))
        fresh = self.with_splits([], (r for r in self.data.splits["test"] if r.labels in classes))
        levels = ",".join(self.data.taxonomy.levels)
        root = self.table(self.data, ["sighting"], rows)
        for data in {"keep_groups": "false"}, {}, {"group_column": "sighting"}:
            model = self.train(root, level_columns=levels, **data)
            yield data | {
                "reported": model.results["top1"][self.finest],
                "interval": model.results["intervals"]["top1"][self.finest],
                "groups": model.results["groups"],
                "fresh": model.evaluate(fresh)["top1"][self.finest],
            }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "trial",
        choices=[
            "accuracy",
            "probe",
            "unknown",
            "names",
            "meaningless",
            "mixes",
            "coarse",
            "bursts",
        ],
    )
    parser.add_argument("data")
    parser.add_argument("other", nargs="?", help="for accuracy: photos of quite other things")
    parser.add_argument("--config", default="fast")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for figures in getattr(Trials(flags, scratch), flags.trial)():
            print(json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
