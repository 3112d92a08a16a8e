"""Moves some labels to a sibling class, and counts how many `chrf audit` then finds."""

import argparse
import csv
import json
import pathlib
import subprocess
import sys
import tempfile

import numpy as np

import chrf_jax
from chrf_jax.data import sources
from chrf_jax.utils import tables


def write_moved(data: str, share: float, seed: int, table: pathlib.Path) -> dict[str, str]:
    """Writes a table of all photos. Gives each moved one's true name, by its path."""
    dataset = sources.open_dataset("own", data)
    taxonomy = dataset.taxonomy
    rng = np.random.default_rng(seed)
    lineages = {}
    for record in dataset.records():
        if record.labels[-1] >= 0:
            lineages[str(record.image)] = taxonomy.path(record.labels)
    siblings = {}
    for own in taxonomy.paths:
        siblings[own] = [each for each in taxonomy.paths if each[:-1] == own[:-1] and each != own]

    movable = [path for path, lineage in lineages.items() if siblings[lineage]]
    truths = {}
    for path in rng.choice(movable, round(share * len(lineages)), replace=False).tolist():
        truths[path] = lineages[path][-1]
        others = siblings[lineages[path]]
        lineages[path] = others[rng.integers(len(others))]

    splits = {str(record.image): split for split, each in dataset.splits.items() for record in each}
    rows = [("path", "split", *taxonomy.levels)]
    rows += [(path, splits[path], *lineage) for path, lineage in lineages.items()]
    table.write_text(tables.as_csv(rows), "utf-8")
    return truths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", metavar="DATA")
    parser.add_argument("--config", default="fast")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--share", type=float, default=0.05)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", metavar="DIR", help="a new folder for the run and its audit")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = pathlib.Path(args.keep or scratch)
        folder.mkdir(parents=True, exist_ok=True)
        truths = write_moved(args.data, args.share, args.seed, folder / "moved.csv")
        settings = dict(pair.split("=", 1) for pair in args.set)
        settings["data.root"] = str(folder / "moved.csv")
        chrf_jax.train(args.config, settings, workdir=folder / "run")
        audit = "audit", folder / "run", f"--output={folder / 'audit'}"
        subprocess.run(
            [sys.executable, "-m", "chrf_jax.main", *audit], stdout=sys.stderr, check=True
        )
        with open(folder / "audit/suspects.csv", encoding="utf-8") as file:
            suspects = list(csv.DictReader(file))
    found = [row for row in suspects[: 2 * len(truths)] if row["path"] in truths]
    flagged = [row for row in suspects if row["likely_wrong"] == "true"]
    renamed_rightly = [row for row in found if row["suggestion"] == truths[row["path"]]]
    figures = {
        "photos": len(suspects),
        "moved": len(truths),
        "among_twice_as_many": len(found),
        "share_found": len(found) / len(truths),
        "of_those_with_the_true_name": len(renamed_rightly),
        "likely_wrong": len(flagged),
        "likely_wrong_and_moved": sum(row["path"] in truths for row in flagged),
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
