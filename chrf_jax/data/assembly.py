"""Turns the photos that the readers found into a data set, by one set of rules for all layouts."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from chrf_jax.data import (
    downloads,
    given_boxes,
    matching,
    names,
    photo_check,
    placeholders,
    sightings,
    taxa,
)
from chrf_jax.data.dataset import Dataset, Reading, Record
from chrf_jax.data.options import NeedsSetting, Options
from chrf_jax.data.rows import SEVERAL, LabelledPhoto, LabelledPhotos
from chrf_jax.settings.data import DataSettings
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names, Taxonomy, bridged, completed, plain, trimmed

# What a split without labels has in place of its classes.
NO_CLASS = re.compile(r"-1|all|data|images?|imgs?|photos?|(test|val).*|no[ _-]?label.*", re.I)


def merged(roots: Sequence[LabelledPhotos]) -> LabelledPhotos:
    """Joins several roots under the levels of the deepest. A later root's ids get its number."""
    deepest = max(roots, key=lambda root: len(root.levels))
    places = defaultdict(set)
    for path in {photo.names for photo in deepest.photos}:
        for end, name in enumerate(path, 1):
            places[plain(name)].add(path[:end])

    def placed(path: Names, levels: Names) -> Names:
        if not path or levels == deepest.levels:
            return path
        if set(levels) <= set(deepest.levels):
            given = dict(zip(levels, path, strict=False))
            return trimmed(given.get(level, "") for level in deepest.levels)
        if len(levels) == len(deepest.levels):
            return path
        there = [each for each in places[plain(path[-1])] if matching.agree(each, path)]
        if len(set(map(matching.short, there))) == 1:
            return max(sorted(there), key=len)
        return ("",) * (len(deepest.levels) - len(levels)) + path

    photos = []
    reading = Reading()
    for number, root in enumerate(roots):
        reading.add(root.reading)
        classes = {photo.names for photo in root.photos}
        paths = {path: placed(path, root.levels) for path in classes}
        prefix = f"{number + 1}:" if number else ""
        for photo in root.photos:
            new_id = photo.id if downloads.is_url(photo.id) else prefix + photo.id
            photos.append(photo._replace(id=new_id, names=paths[photo.names], source=number))
    return LabelledPhotos(roots[0].files, deepest.levels, photos, reading)


def assembled(found: LabelledPhotos, data: DataSettings) -> Dataset:
    """Cleans the names, gives each photo one label, and builds the tree and the records."""
    reading = found.reading
    photos = _without_unlabelled_splits(found.photos, data, reading)
    meant = names.cleaned(Counter(photo.names for photo in photos), found.levels, data, reading)
    photos = _one_label_each(photos, meant, reading)
    if not photos:
        causes = "".join(f" It has {len(each)} {why}." for why, each in reading.left_out.items())
        raise UserError(
            f"{found.files[0]} holds no photos with names.{causes}\nThe data must be folders such "
            "as family/species/photo.jpg, a table of paths and names, another layout that "
            "docs/data.md lists, a benchmark, or prepared data."
        )
    photos = _downloaded(photos, data, reading)
    if any(photo.box for photo in photos):  # in shares, two boxes may turn out to be one
        photos = _one_label_each(_with_checked_boxes(photos), meant, reading)
    photos.sort(key=lambda photo: photo.id)

    counts = Counter(meant[photo.names] for photo in photos)
    reading.typos = names.likely_typos(counts)
    gapless = bridged(counts)
    classes = [(photo.split, gapless[meant[photo.names]]) for photo in photos]
    filed = _as_filed_in_train(set(classes), data, reading)
    whole = completed(sorted(set(filed.values())), len(found.levels))
    taxonomy = Taxonomy.of(found.levels, whole)
    labels = {key: taxonomy.labels(whole[path]) for key, path in filed.items()}

    groups = [photo.group for photo in photos]
    if data.group_gap:
        files = [photo.image for photo in photos]
        groups = sightings.by_time(files, groups, data.group_gap, reading.remarks)
    splits: dict[str, list[Record]] = {"train": [], "val": [], "test": []}
    for photo, key, group in zip(photos, classes, groups, strict=True):
        record = Record(photo.id, photo.image, labels[key], group=group, source=photo.source)
        splits[photo.split].append(record.with_box(photo.box.box if photo.box else None))
    filled_splits = {split: records for split, records in splits.items() if records}
    return Dataset(taxonomy, filled_splits, "own", reading)


def _without_unlabelled_splits(
    photos: list[LabelledPhoto], data: DataSettings, reading: Reading
) -> list[LabelledPhoto]:
    """Tools that need a class for every photo have test photos put in one such as `unknown`."""
    classes = {(photo.split, photo.names) for photo in photos if photo.names}
    trained = {name for split, path in classes if split == "train" for name in path}
    counts = Counter(split for split, _ in classes)

    def is_no_class(split: str, path: Names) -> bool:
        if not trained or trained & set(path) or placeholders.is_kept(path[-1], data):
            return False
        if all(placeholders.is_placeholder(name, doubts=False) for name in path):
            return True
        return all(map(NO_CLASS.fullmatch, path)) and counts[split] == 1

    unlabelled = {found for found in classes if is_no_class(*found)}
    if not unlabelled:
        return photos
    for photo in photos:
        if (photo.split, photo.names) in unlabelled:
            reading.left_out[f"unlabelled {photo.split} photos"].append(photo.id)
    return [photo for photo in photos if (photo.split, photo.names) not in unlabelled]


def _one_label_each(
    photos: list[LabelledPhoto], meant: dict[Names, Names], reading: Reading
) -> list[LabelledPhoto]:
    """Joins what is said of each file or box. One with several classes, or none, is left out."""

    @functools.cache
    def finest(*said: Names) -> Names | None:
        """Gives None if the labels disagree. `blank` yields to anything that is seen."""
        if not all(path in meant for path in said):
            return None
        named = [path for path in said if meant[path]]
        seen = [path for path in named if meant[path][-1].lower() not in taxa.NOTHING_THERE]
        best = max(seen or named, key=lambda path: len(meant[path]), default=())
        for path in seen:
            for ours, theirs in zip(meant[path], meant[best], strict=False):
                if ours and theirs and ours != theirs:
                    return None
        return best

    by_file = defaultdict(list)
    for photo in photos:
        by_file[os.path.normpath(str(photo.image))].append(photo)
    kept = []
    in_two_splits = []
    for first, *others in by_file.values():
        if any(other.source == first.source and other.split != first.split for other in others):
            in_two_splits.append(first.id)
        for subject in _subjects([first, *others], meant, reading):
            path = finest(*(photo.names for photo in subject))
            # All boxes of a file go where its first row puts it.
            if path:
                kept.append(first._replace(names=path, box=subject[0].box, group=subject[0].group))
            elif subject[0].box:
                reason = "boxes of several classes" if path is None else "boxes without a class"
                reading.left_out[reason].append(first.id)
            else:
                reason = SEVERAL if path is None else "photos without a class"
                reading.left_out[reason].append(first.id)
    if in_two_splits:
        listed = some(dict.fromkeys(in_two_splits))
        raise UserError(f"Photos are listed in two splits: {listed}. Keep each in one.")
    return kept


def _subjects(
    rows: list[LabelledPhoto], meant: dict[Names, Names], reading: Reading
) -> list[list[LabelledPhoto]]:
    """Parts the rows of one file by their boxes. Named boxes replace the whole photo's label."""
    by_box = defaultdict(list)
    for row in rows:
        by_box[row.box and row.box.box].append(row)
    boxed = {meant[row.names] for row in rows if row.box and meant.get(row.names)}
    replaced = by_box.pop(None, []) if boxed else []
    if any(meant.get(row.names) not in {*boxed, ()} for row in replaced):
        reading.left_out["labels without a box, in photos with boxes"].append(rows[0].id)
    return list(by_box.values())


def _with_checked_boxes(photos: list[LabelledPhoto]) -> list[LabelledPhoto]:
    files = [photo.image for photo in photos]
    checked = given_boxes.in_shares(files, [photo.box for photo in photos], Options())
    return [photo._replace(box=box) for photo, box in zip(photos, checked, strict=True)]


def _downloaded(
    photos: list[LabelledPhoto], data: DataSettings, reading: Reading
) -> list[LabelledPhoto]:
    """Fetches those that are web addresses, and leaves out a few that fail."""
    on_the_web = [photo for photo in photos if downloads.is_url(photo.id)]
    absent = [photo for photo in on_the_web if not os.path.exists(str(photo.image))]
    if not absent:
        return photos
    if not data.download:
        raise NeedsSetting(
            f"{absent[0].place}: {absent[0].id} is a web address.\n"
            f"Fetch such photos ({len(absent)}) with --config.data.download=true."
        )
    most_failures = photo_check.most_unreadable(len(photos), data)
    failed = downloads.fetch(list(dict.fromkeys(photo.id for photo in absent)), most_failures)
    if failed:
        reading.left_out["failed downloads"] += sorted(failed)
    return [photo for photo in photos if photo.id not in failed]


def _as_filed_in_train(
    classes: set[tuple[str, Names]], data: DataSettings, reading: Reading
) -> dict[tuple[str, Names], Names]:
    """Moves a class to its place in train, if train has its name only somewhere else."""
    filed = {(split, path): path for split, path in sorted(classes)}
    trained = matching.by_name(path for split, path in filed if split == "train")
    known: set[Names] = set()  # the classes of train, at all levels
    for split, path in filed:
        if split == "train":
            known.update(path[:end] for end in range(len(path) + 1))
    moves = []
    for split, path in filed:
        there = trained.get(path[-1], [])
        if path in known or len(there) != 1 or (split, there[0]) in filed:
            continue
        if not data.clean_names or not matching.are_namesakes(path, there[0]):
            filed[split, path] = there[0]
            moves.append(f"{matching.shown([path])} in {split} is {matching.shown(there)} in train")
    if moves:
        reading.remarks.append(f"Filed differently, and counted as in train: {some(moves, 20)}.")
    return filed
