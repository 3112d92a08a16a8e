"""COCO JSON, as camera-trap collections and iNaturalist's competitions write it."""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from chrf_jax.data import given_boxes
from chrf_jax.data.dataset import SPLITS
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.layouts import label_files
from chrf_jax.data.layouts.label_files import Fields
from chrf_jax.data.options import Options
from chrf_jax.data.rows import PATH, Labels
from chrf_jax.utils import boxes
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import RANKS
from chrf_jax.utils.user_tables import Table

# Herbarium collections give the same things longer keys.
SYNONYMS = {
    "images": {"id": "image_id"},
    "categories": {"id": "category_id", "name": "scientificname"},
}


class _Document(NamedTuple):
    images: dict[str, Fields]
    classes: dict[str, list[Fields]]  # by image, the category of each annotation
    boxes: dict[str, list[GivenBox | None]]  # and its box


def find(folder: epath.Path) -> list[epath.Path]:
    """Goes by the keys, so that a file that is cut short is refused rather than passed over."""

    def is_coco(content: bytes) -> bool:
        cut = b'"annotations"' in content and content.count(b"{") > content.count(b"}")
        return cut or (b'"images"' in content and b'"file_name"' in content)

    found = label_files.files_near(folder, (".json",))
    return [file for file in found if file.is_file() and is_coco(file.read_bytes())]


def read(files: Sequence[epath.Path], top: epath.Path, options: Options) -> Labels:
    tables = []
    row_boxes = []  # of each table
    categories: list[Fields] = []  # those in use
    remarks = []
    for file in files:
        images, classes, given = _document(file, options)
        sound = {key: image for key, image in images.items() if image.get("corrupt") != "True"}
        corrupt = len(images) - len(sound)
        if corrupt:
            remarks.append(f"Leaving out the photos that {file} marks as corrupt ({corrupt}).")
        if classes:
            tables.append(Table.of_dicts(file, _rows(sound, classes)))
            row_boxes.append([box for key in sound for box in given.get(key, [None])])
            categories += {id(each): each for said in classes.values() for each in said}.values()
        else:
            remarks.append(f"Leaving out the photos of {file}, which gives them no names.")
    if not tables:
        return Labels("COCO JSON", files, [], remarks)
    usual: Sequence[str] = ["label"]
    if any(category.get(rank) for category in categories for rank in RANKS[:-1]):
        usual = RANKS
    elif len({category.get("supercategory") for category in categories} - {None, ""}) > 1:
        usual = ["supercategory", "label"]
    sequence = "seq_id" if any("seq_id" in table.header for table in tables) else "location"
    levels, group = label_files.chosen(tables, usual, sequence, options)
    parts = []
    splits = label_files.splits_of([(table.file, "") for table in tables], top, options)
    for table, split, each in zip(tables, splits, row_boxes, strict=True):
        own = table.column("split") if "split" in table.header else [""] * len(table.rows)
        row_splits = [SPLITS.get(cell.lower(), split) for cell in own]
        parts.append(label_files.rows_of(table, levels, group, row_splits)._replace(boxes=each))
    return Labels("COCO JSON", files, parts, remarks)


def _rows(
    images: dict[str, Fields], classes: dict[str, list[Fields]]
) -> Iterator[tuple[int, Fields]]:
    for key, image in images.items():
        for category in classes.get(key, [{}]):
            yield 0, {**image, **category, PATH: image["file_name"]}


def _document(file: epath.Path, options: Options) -> _Document:
    content = label_files.read_json(file)
    images = images_in(file, content)
    categories = _by_id(file, _items(file, content, "categories", "id", "name"), "categories")
    # The 2018 and 2019 competitions hid the names, and gave them out later.
    names = file.parent / "categories.json"
    if names.exists() and all(category["name"].isdigit() for category in categories.values()):
        shown = _items(
            names, {"categories": label_files.read_json(names)}, "categories", "id", "name"
        )
        categories |= _by_id(names, shown, "categories")
    categories = {key: _category(fields) for key, fields in categories.items()}
    classes = defaultdict(list)
    boxes_by_image = defaultdict(list)
    notes = _notes(file, content, image_id=images, category_id=categories)
    given = boxes_in(file, content, images) if options.reads_boxes_in(file) else [None] * len(notes)
    for note, box in zip(notes, given, strict=True):
        classes[note["image_id"]].append(categories[note["category_id"]])
        boxes_by_image[note["image_id"]].append(box)
    return _Document(images, dict(classes), dict(boxes_by_image))


def images_in(file: epath.Path, content: Any) -> dict[str, Fields]:
    return _by_id(file, _items(file, content, "images", "id", "file_name"), "images")


def boxes_in(file: epath.Path, content: Any, images: dict[str, Fields]) -> list[GivenBox | None]:
    """Gives each annotation's box, if it has one."""
    listed = [
        note.get("bbox") or note.get("bbox_relative") for note in content.get("annotations") or ()
    ]
    given: list[GivenBox | None] = [None] * len(listed)
    for index, note in enumerate(_notes(file, content, image_id=images)):
        if listed[index]:
            image = images[note["image_id"]]
            place = f"{file}, annotation {note.get('id') or index + 1} of {image['file_name']}"
            box = boxes.of_numbers(listed[index], place)
            given[index] = GivenBox(box, place, stated_size=_size(image))
    return given_boxes.with_units(given, may_be_percent=False)


def _size(image: Fields) -> given_boxes.Size | None:
    with contextlib.suppress(KeyError, ValueError):
        size = float(image["width"]), float(image["height"])
        return size if min(size) > 0 else None
    return None


def _notes(file: epath.Path, content: Any, **known: dict[str, Fields]) -> Sequence[Fields]:
    """Gives the annotations, each of which must have a known value under each of those keys."""
    notes = _items(file, content, "annotations", *known)
    for note in notes:
        for key in known:
            if note[key] not in known[key]:
                raise UserError(
                    f"{file}: an annotation has the {key} {note[key]}, which the file does not "
                    "list. Add it, or remove the annotation."
                )
    return notes


def _items(file: epath.Path, content: Any, kind: str, *needed: str) -> Sequence[Fields]:
    items = (content.get(kind) or []) if isinstance(content, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise UserError(f"{file} is not COCO JSON, whose '{kind}' is a list of objects.")
    found = list(map(label_files.fields_of, items))
    for number, fields in enumerate(found, 1):
        for key, synonym in SYNONYMS.get(kind, {}).items():
            fields.setdefault(key, fields.get(synonym, ""))
        lacking = [key for key in needed if not fields.get(key)]
        if lacking:
            raise UserError(f"{file}: entry {number} of '{kind}' has no {lacking[0]}. Add it.")
    return found


def _by_id(file: epath.Path, items: Sequence[Fields], kind: str) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    for item in items:
        if found.setdefault(item["id"], item) != item:
            raise UserError(f"{file}: two {kind} have the id {item['id']}. Give each its own.")
    return found


def _category(fields: Fields) -> Fields:
    """Takes a category's name as its species, unless it is the name of a rank above."""
    name = fields["name"]
    above = [fields[rank].lower() for rank in RANKS[:-1] if fields.get(rank)]
    coarse = above and (name.lower() == above[-1] or fields.get("species") == "")
    # A scientific name may carry its author, which the genus and the epithet do not.
    epithet = fields.get("species") if name == fields.get("scientificname") else ""
    return {**fields, "label": name, "species": "" if coarse else epithet or name}
