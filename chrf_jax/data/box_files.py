"""A file that gives boxes to photos: MegaDetector's JSON, COCO's, or a table."""

import collections
import os
import posixpath
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from etils import epath

from chrf_jax.data import box_columns, downloads, given_boxes, locating, prepared, rows
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.layouts import coco, columns, label_files, table
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Options
from chrf_jax.utils import boxes, files
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.user_tables import Table

THRESHOLD = 0.2  # of a detector's confidence, as MegaDetector advises, unless its file has another
ANIMAL = "animal"

# By each photo's name in the file. With no boxes it is empty, and with None the file cannot say.
Listed = dict[str, list[GivenBox] | None]


class BoxFile(NamedTuple):
    file: epath.Path
    listed: Listed
    remarks: Sequence[str] = ()
    megadetector: dict[str, Any] | None = None  # the file's content, if it has that format

    def names_of(self, paths: Iterable[str]) -> dict[str, str]:
        """Gives the file's name for each photo that it lists.

        Its paths start at its own folder or, if none does, at any folder above the photos.
        """
        photos = {path: _absolute(path) for path in paths}
        cleaned = {name: locating.cleaned(name) for name in self.listed}
        beside = {name: _absolute(path, self.file.parent) for name, path in cleaned.items()}
        found = _by_place(photos, beside, str) or _by_place(photos, beside, os.path.realpath)
        if found or any(map(os.path.isfile, locating.sample(list(beside.values())))):
            return found
        # A prefix from another machine may go, but not the last folder, which tells the camera.
        parts = {name: _key(path).split("/") for name, path in cleaned.items()}
        shared = list(os.path.commonprefix([each[:-1] for each in parts.values()]))
        is_foreign = bool(shared) and (not shared[0] or ":" in shared[0])
        for dropped in range(len(shared) + 1 if is_foreign else 1):
            kept = {name: each[dropped:] for name, each in parts.items()}
            endings = {"/".join(each): name for name, each in kept.items() if each[bool(dropped) :]}
            found = self._by_ending(photos, endings)
            if found:
                break
        return found

    def _by_ending(self, photos: dict[str, str], names: dict[str, str]) -> dict[str, str]:
        found = {}
        first: dict[str, str] = {}  # the photo of each name
        for path, place in photos.items():
            parts = _key(place).split("/")
            endings = ("/".join(parts[start:]) for start in range(len(parts)))
            name = next((names[ending] for ending in endings if ending in names), None)
            if name is None:
                continue
            found[path] = name
            if photos[first.setdefault(name, path)] != place:
                raise UserError(
                    f"{self.file}: {name} could be {first[name]} or {path}.\n"
                    "Move that file into the folder where its paths start."
                )
        return found

    def lists_none_of(self, path: str) -> str:
        return (
            f"{self.file} lists none of the photos, such as {path}. It has "
            f"{some(self.listed, 2) or 'no photos'}.\n"
            "If those are the same photos, make its paths start at its own folder."
        )


def _by_place(
    photos: dict[str, str], listed: dict[str, str], resolved: Callable[[str], str]
) -> dict[str, str]:
    names = {_key(resolved(place)): name for name, place in listed.items()}
    keys = {path: _key(resolved(place)) for path, place in photos.items()}
    return {path: names[key] for path, key in keys.items() if key in names}


def _key(path: str) -> str:
    return locating.key(path.replace("\\", "/"))


def _absolute(path: str, folder: epath.PathLike = "") -> str:
    if "://" in path:
        return str(downloads.file_for(path)) if downloads.is_url(path) else path
    joined = posixpath.join(folder, os.path.expanduser(path))
    return joined if files.is_remote(joined) else os.path.abspath(joined)


def read(options: Options) -> BoxFile:
    file = files.absolute(options.box_file)
    if not locating.exists(file):
        raise UserError(f"The file of boxes {file} does not exist.")
    if file.suffix.lower() != ".json":
        return _of_table(file, options)
    content = label_files.read_json(file)
    if isinstance(content, dict) and "annotations" in content:
        return _of_coco(file, content)
    try:
        return _of_megadetector(file, content)
    except (KeyError, TypeError, AttributeError, ValueError):
        raise UserError(
            f"{file} is neither COCO JSON, which has `images` and `annotations`, nor "
            "MegaDetector's, whose `images` each have a `file` and `detections`."
        ) from None


def _of_table(file: epath.Path, options: Options) -> BoxFile:
    found = Table.read(file)
    table.check_rows(found)
    options = options._replace(strict=False)  # its headings need not be those of the labels
    if not box_columns.find(found, options).names:
        raise UserError(f"{file} has no boxes. Head their columns left, top, width and height.")
    paths = rows.paths_in(found, columns.image(found, Finder(file.parent), options))
    listed: Listed = {}
    for path, box in zip(paths, box_columns.read(found, options), strict=True):
        if path and box:
            listed[path] = [*(listed.get(path) or ()), box]
    return BoxFile(file, listed)


def _of_coco(file: epath.Path, content: dict[str, Any]) -> BoxFile:
    images = coco.images_in(file, content)
    listed: Listed = {image["file_name"]: [] for image in images.values()}
    given = coco.boxes_in(file, content, images)
    doubtful = 0
    for note, box in zip(content["annotations"] or (), given, strict=True):
        name = images[label_files.fields_of(note)["image_id"]]["file_name"]
        score = note.get("score")
        if isinstance(score, int | float) and score < THRESHOLD:
            doubtful += 1
        elif box:
            listed[name] = [*(listed[name] or ()), box]
        else:  # something is there, but the file does not say where
            listed[name] = listed[name] or None
    passed_over = {f"whose score is below {THRESHOLD:g}": doubtful} if doubtful else {}
    return BoxFile(file, listed, _remarks(file, passed_over))


def _of_megadetector(file: epath.Path, content: dict[str, Any]) -> BoxFile:
    """Takes the confident boxes, and only the animals' if it tells those from people and cars."""
    metadata = (content.get("info") or {}).get("detector_metadata") or {}
    threshold = float(metadata.get("typical_detection_threshold") or THRESHOLD)
    categories = content.get("detection_categories") or {}
    listed: Listed = {}
    passed_over = collections.Counter[str]()
    for image in content["images"]:
        name = image["file"].strip()
        if image.get("detections") is None:
            listed[name] = None
            continue
        found = []
        for number, detection in enumerate(image["detections"], 1):
            place = f"{file}, detection {number} of {name}"
            category = categories.get(str(detection.get("category")), "no category")
            if float(detection.get("conf", 1)) < threshold:
                passed_over[f"whose confidence is below {threshold:g}"] += 1
            elif ANIMAL in categories.values() and category != ANIMAL:
                passed_over[f"that are marked as {category}"] += 1
            else:
                box = boxes.of_numbers(detection.get("bbox"), place)
                found.append(GivenBox(box, place, detection=detection))
        listed[name] = found
    return BoxFile(file, listed, _remarks(file, passed_over), content)


def _remarks(file: epath.Path, passed_over: dict[str, int]) -> list[str]:
    return [f"Passing over the boxes in {file} {why} ({n})." for why, n in passed_over.items()]


def applied(dataset: Dataset, options: Options) -> Dataset:
    """Makes a record of each box in `data.boxes`, with its photo's labels."""
    boxed = _with_boxes(dataset, options) if options.box_file else dataset
    is_asked_for = options.strict and options.settings.boxes and not options.ignores_boxes
    if is_asked_for and not any(record.box for record in boxed.records()):
        raise UserError(
            f"data.boxes is '{options.settings.boxes}', but that gives no photo a box.\n"
            "Name a file of boxes or a table's columns, or clear the setting."
        )
    return boxed


def _with_boxes(dataset: Dataset, options: Options) -> Dataset:
    reading = dataset.reading
    if not options.strict and not locating.exists(files.absolute(options.box_file)):
        reading.remarks.append(f"data.boxes is no longer at {options.box_file}, so it is not read.")
        return dataset
    source = read(options)
    # The others have a box from this very file, or from before they were prepared.
    whole = [record for record in dataset.records() if not record.box]
    names = source.names_of(map(_path, whole))
    if not names and options.strict and not any(record.box for record in dataset.records()):
        raise UserError(source.lists_none_of(_path(whole[0])))

    pairs = [
        (record, box)
        for record in whole
        for box in source.listed.get(names.get(_path(record), "")) or ()
    ]
    photos = [record.image for record, _ in pairs]
    checked = given_boxes.in_shares(photos, [box for _, box in pairs], options)
    boxed = collections.defaultdict[str, dict[str, Record]](dict)  # a repeated box counts once
    for (record, _), given in zip(pairs, checked, strict=True):
        example = record.with_box(given.box if given else None)
        boxed[record.id][example.id] = example

    reading.sources.append(f"{source.file} as the boxes")
    reading.remarks += source.remarks
    without = [record.id for record in whole if record.id not in boxed]
    if without:
        reading.remarks.append(
            f"Photos with no box in {source.file} are used whole ({len(without)}): {some(without)}."
        )
    splits: dict[str, list[Record]] = {split: [] for split in dataset.splits}
    for split, records in dataset.splits.items():
        for record in records:
            splits[split] += boxed[record.id].values() or [record]
    return dataset.with_splits(**splits)


def _path(record: Record) -> str:
    return record.id if isinstance(record.image, prepared.StoredImage) else str(record.image)
