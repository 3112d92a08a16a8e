"""COCO JSON, as camera-trap collections and iNaturalist's competitions write it."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from etils import epath

from chrf_jax.base.errors import UserError
from chrf_jax.base.taxonomy import RANKS
from chrf_jax.data.dataset import SPLITS
from chrf_jax.data.layouts import labels, locating
from chrf_jax.data.layouts.labels import Entry, Fields, Labels
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)


class _Document(NamedTuple):
    images: dict[str, Fields]
    classes: dict[str, list[Fields]]  # by image, the category of each annotation


def find(folder: epath.Path) -> list[epath.Path]:
    """Goes by the keys, so that a file that is cut short is refused rather than passed over."""

    def is_coco(content: bytes) -> bool:
        cut = b'"annotations"' in content and content.count(b"{") > content.count(b"}")
        return cut or (b'"images"' in content and b'"file_name"' in content)

    found = labels.files_near(folder, (".json",))
    return [file for file in found if file.is_file() and is_coco(file.read_bytes())]


def read(files: Sequence[epath.Path], top: epath.Path, options: Options) -> Labels:
    documents = {file: _document(file) for file in files}
    if unlabelled := [file for file in files if not documents[file].classes]:
        log.warning("Leaving out the photos of %s, which gives them no names.", unlabelled[0])
    documents = {file: found for file, found in documents.items() if found.classes}
    used = {id(c): c for d in documents.values() for said in d.classes.values() for c in said}
    known = {key for category in used.values() for key in category if category[key]}
    known.update(key for d in documents.values() for image in d.images.values() for key in image)
    usual: Sequence[str] = ["label"]
    if any(category.get(rank) for category in used.values() for rank in RANKS[:-1]):
        usual = RANKS
    elif len({category.get("supercategory") for category in used.values()} - {None, ""}) > 1:
        usual = ["supercategory", "label"]
    levels = labels.chosen_levels(files[0], known, usual, options) if documents else ()
    group = next((key for key in (options.group, "seq_id", "location") if key in known), "")

    def entries(file: epath.Path, split: str) -> Iterator[Entry]:
        for key, image in documents[file].images.items():
            own_split = SPLITS.get(image.get("split", "").lower(), split)
            for category in documents[file].classes.get(key, [{}]):
                names = labels.names_at({**image, **category}, levels)
                yield Entry(image["file_name"], own_split, names, image.get(group, ""), str(file))

    photos = []
    splits = labels.splits_of([(file, "") for file in documents], top)
    for file, split in zip(documents, splits, strict=True):
        photos += locating.located(list(entries(file, split)), file, top)
    return Labels("COCO JSON", files, levels, labels.one_each(photos))


def _document(file: epath.Path) -> _Document:
    content = labels.read_json(file)
    listed = _items(file, content, "images", "id", "file_name")
    images = _by_id(file, listed, "images")
    categories = _by_id(file, _items(file, content, "categories", "id", "name"), "categories")
    # The 2018 and 2019 competitions hid the names, and gave them out later.
    if (names := file.parent / "categories.json").exists() and all(
        category["name"].isdigit() for category in categories.values()
    ):
        shown = _items(names, {"categories": labels.read_json(names)}, "categories", "id", "name")
        categories |= _by_id(names, shown, "categories")
    categories = {key: _category(fields) for key, fields in categories.items()}
    classes = defaultdict(list)
    for note in _items(file, content, "annotations", "image_id", "category_id"):
        for key, known in ("image_id", images), ("category_id", categories):
            if note[key] not in known:
                raise UserError(
                    f"{file}: an annotation has the {key} {note[key]}, which the file does not "
                    "list. Add it, or remove the annotation."
                )
        classes[note["image_id"]].append(categories[note["category_id"]])
    if corrupt := [key for key, image in images.items() if image.get("corrupt") == "True"]:
        log.warning("Leaving out the photos that %s marks as corrupt (%d).", file, len(corrupt))
    for key in corrupt:
        del images[key]
    return _Document(images, dict(classes))


def _items(file: epath.Path, content: Any, kind: str, *needed: str) -> list[Fields]:
    items = (content.get(kind) or []) if isinstance(content, dict) else None
    if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
        raise UserError(f"{file} is not COCO JSON, whose '{kind}' is a list of objects.")
    found: list[Fields] = list(map(labels.fields_of, items))
    for number, fields in enumerate(found, 1):
        if lacking := [key for key in needed if not fields.get(key)]:
            raise UserError(f"{file}: entry {number} of '{kind}' has no {lacking[0]}. Add it.")
    return found


def _by_id(file: epath.Path, items: list[Fields], kind: str) -> dict[str, Fields]:
    found: dict[str, Fields] = {}
    for item in items:
        if found.setdefault(item["id"], item) != item:
            raise UserError(f"{file}: two {kind} have the id {item['id']}. Give each its own.")
    return found


def _category(fields: Fields) -> Fields:
    """Its name is the species, unless it is that of a rank above."""
    name = fields["name"]
    above = [fields[rank].lower() for rank in RANKS[:-1] if fields.get(rank)]
    coarse = above and (name.lower() == above[-1] or fields.get("species") == "")
    return {**fields, "label": name, "species": "" if coarse else name}
