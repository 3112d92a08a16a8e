"""The photos to explain, and all that is known of them. Reading it finds every faulty input."""

import dataclasses
from collections import Counter
from collections.abc import Sequence

from chrf_jax.base import files
from chrf_jax.base.errors import UserError
from chrf_jax.data import images, matching, sources, splits
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.explain import gaze
from chrf_jax.explain.birds import Birds
from chrf_jax.explain.gaze import Gaze, Screen
from chrf_jax.runs.folder import Run


@dataclasses.dataclass(frozen=True)
class Material:
    records: list[Record]
    labelled: bool = False
    data_note: str = ""
    # The classes that the run lacks, with their counts of photos.
    unknown_classes: dict[str, int] = dataclasses.field(default_factory=dict)
    birds: Birds = Birds()
    gaze: Gaze | None = None


def own_photos(run: Run, paths: Sequence[str]) -> Material:
    records = []
    for path in paths:
        if (file := files.absolute(path)).is_dir():
            raise UserError(f"{path} is a folder. Name its photos, as in {file / '*.jpg'}.")
        images.decode(file, run.settings.images.decoding)
        records.append(Record(path, file, (-1,) * len(run.taxonomy.levels)))
    return Material(records)


def of_test_split(run: Run, root: str | None, gaze_table: str | None, screen: Screen) -> Material:
    found = splits.found_for(run.learnt, root)
    dataset = splits.matched(run.learnt, found)
    if not (records := dataset.splits.get("test")):
        raise UserError("The data has no test photos of the run's classes. Name photos instead.")
    ids = {record.id for record in records}
    birds, looks = Birds.beside(records), None
    if gaze_table:
        looks = gaze.read(files.absolute(gaze_table), screen, run.taxonomy.levels, ids, birds.ids)
    note = sources.shortfall(run.settings.data.name, dataset) or run.provenance["data_note"]
    return Material(records, True, note, _unknown_classes(run, found), birds, looks)


def _unknown_classes(run: Run, whole: Dataset) -> dict[str, int]:
    known = matching.match(whole, run.taxonomy)
    tested = whole.splits.get("test") or whole.splits.get("val") or whole.splits["train"]
    paths = (whole.taxonomy.path(record.labels) for record in tested)
    return dict(sorted(Counter(path[-1] for path in paths if path not in known).items()))
