"""Groups finished runs that differ only in seed, and measures the groups against each other."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError
from chrf_jax.evaluation import metrics, published
from chrf_jax.runs.folder import Run
from chrf_jax.settings.run import differences


class Measured(NamedTuple):
    run: Run
    setup: dict[str, Any]  # all that decides the result, but the seed
    questions: tuple[tuple[str, ...], ...]  # the images' ids, then each level's true names
    scores: np.ndarray  # [images, levels + 1]: their means are the top-1 figures and the wAP
    groups: np.ndarray | None  # [images]; version 1 has none


@dataclasses.dataclass
class Group:
    name: str
    members: list[Measured]

    @property
    def first(self) -> Measured:
        return self.members[0]

    @property
    def measures(self) -> list[str]:
        return [*self.first.run.taxonomy.levels, "wap"]

    @property
    def seeds(self) -> list[int]:
        return sorted(member.run.settings.seed for member in self.members)

    @property
    def scores(self) -> np.ndarray:
        """[runs, images, measures]"""
        return np.stack([member.scores for member in self.members])

    def means(self) -> np.ndarray:
        return self.scores.mean((0, 1))

    def deviations(self) -> np.ndarray | None:
        """The sample deviation over the runs, of which it needs two."""
        return self.scores.mean(1).std(0, ddof=1) if len(self.members) > 1 else None

    def published(self) -> dict[str, float] | None:
        row = published.row_for(self.first.run.settings.preset)
        return published.FIGURES[row] if row else None

    def caveats(self) -> list[str]:
        """Why the measured and the published figures are not from the same test."""
        provenance = self.first.run.provenance
        return [f"not the paper's {what}" for what, key in CAVEATS.items() if provenance[key]]

    def changes_from(self, other: "Group") -> list[str]:
        return list(differences(other.first.setup, self.first.setup).values())

    def gains_over(self, other: "Group") -> list[tuple[float, float, float]]:
        """For each measure the difference and its 95% interval, paired image by image."""
        gains = self.scores.mean(0) - other.scores.mean(0)
        return [
            (float(each.mean()), *metrics.mean_interval(each, self.first.groups))
            for each in gains.T
        ]


CAVEATS = {"data": "data_note", "recipe": "recipe_changes"}


def compare(runs: Sequence[Run]) -> list[list[Group]]:
    """Gives one list of groups for each set of test images, all in the order given."""
    groups: list[Group] = []
    for measured in map(_measure, dict.fromkeys(runs)):
        if group := next((g for g in groups if g.first.setup == measured.setup), None):
            group.members.append(measured)
        else:
            name = measured.run.settings.name
            namesakes = sum(g.first.run.settings.name == name for g in groups)
            groups.append(Group(f"{name} ({namesakes + 1})" if namesakes else name, [measured]))
    by_questions: dict[tuple[tuple[str, ...], ...], list[Group]] = {}
    for group in groups:
        by_questions.setdefault(group.first.questions, []).append(group)
    return list(by_questions.values())


def _measure(run: Run) -> Measured:
    if not (run.folder / "results.json").exists():
        raise UserError(f"{run.folder} is not finished: it has no results.json. Resume it first.")
    setup = run.settings.essentials() | {
        "source": run.provenance["source_fingerprint"],
        "data": run.provenance["data_fingerprint"],
        "precision": run.provenance["devices"]["dtype"],
    }
    del setup["seed"]
    header, *rows = (cells for _, cells in tables.read(run.checked("predictions.csv"), ","))
    columns = dict(zip(header, zip(*rows, strict=True), strict=True))
    levels = run.taxonomy.levels
    truths = [columns[f"true_{level}"] for level in levels]
    right = np.array([columns[f"right_{level}"] for level in levels]).T == "1"
    scores = metrics.image_scores(right, np.array(truths).T != "", run.taxonomy.class_counts)
    groups = np.array(columns["group"]) if "group" in columns else None
    return Measured(run, setup, (columns["id"], *truths), scores, groups)
