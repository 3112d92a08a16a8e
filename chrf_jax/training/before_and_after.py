"""When a run is repeated on more photos, measures the old model on the new one's test photos."""

import logging
from typing import Any

from chrf_jax.data import groups
from chrf_jax.evaluation import metrics
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.inference.model import Model, score
from chrf_jax.runs.layout import RESULTS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.training.plan import Plan
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Taxonomy, plain

log = logging.getLogger(__name__)


def measure(plan: Plan, after: ScoredPhotos | None) -> dict[str, Any] | None:
    """Counts the right finest names of both models, on the photos that neither has learnt from."""
    folder = plan.request.repeated_run
    if not after or not folder or folder == plan.run.folder or not Run(folder).has(RESULTS_FILE):
        return None
    try:
        if Run.open(folder).provenance["data_fingerprint"] == plan.provenance["data_fingerprint"]:
            return None
        earlier = Model(folder)
    except UserError as error:
        log.warning("There is no comparison with the earlier model. %s", error)
        return None

    by_id = {record.id: record for record in plan.dataset.records()}
    tested = [by_id[photo] for photo in after.ids]
    seen = earlier.run.seen_digests
    is_near = groups.near_to(tested, [each for each in by_id.values() if each.digest in seen])
    rows = [n for n, record in enumerate(tested) if record.labels[-1] >= 0 and not is_near[n]]
    if not rows:
        return None
    tree = plan.dataset.taxonomy
    truths = [plain(tree.names[-1][tested[row].labels[-1]]) for row in rows]
    unlabelled = (-1,) * len(earlier.levels)
    before = score(earlier, [tested[row]._replace(labels=unlabelled) for row in rows])
    now = _finest_names(after, tree)
    was_right = list(map(str.__eq__, _finest_names(before, earlier.run.taxonomy), truths))
    is_right = [now[row] == truth for row, truth in zip(rows, truths, strict=True)]
    changes = list(zip(was_right, is_right, strict=True))
    return {
        "examples": len(rows),
        "right_before": sum(was_right),
        "right_after": sum(is_right),
        "turned_right": changes.count((False, True)),
        "turned_wrong": changes.count((True, False)),
    }


def _finest_names(scored: ScoredPhotos, tree: Taxonomy) -> list[str]:
    """The two models may number their classes differently."""
    return [plain(tree.names[-1][label]) for label in metrics.best_classes(scored.main)[:, -1]]
