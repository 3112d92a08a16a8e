"""A user's own data: nested folders or tables of photos, and perhaps a taxonomy beside them."""

import logging
from collections import Counter
from collections.abc import Sequence
from unicodedata import normalize

from etils import epath

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.tables import Table
from chrf_jax.base.taxonomy import Names, Taxonomy, completed, tidy
from chrf_jax.data import listing, photo_table
from chrf_jax.data.dataset import SPLITS, Dataset, Record
from chrf_jax.data.matching import by_name, shown
from chrf_jax.data.photo_table import Columns, Photo

log = logging.getLogger(__name__)


def read(root: epath.Path, columns: Columns, taxonomy: str) -> tuple[Dataset, str, Names]:
    """Gives the data, and the taxonomy table to put it under, if any, with its chosen columns."""
    table = None if root.is_dir() else Table.read(root)
    top = root.parent if table else _top(root)
    beside = _tables(top)
    trees = [str(file) for file in beside if file.stem.lower() == "taxonomy"]
    if trees and not taxonomy and columns.binding:
        taxonomy = trees[0]
        log.info("Reading the tree in %s", taxonomy)
    if table:
        return _assemble(*_read_tables([table], columns), root), taxonomy, ()
    root = top
    others = [Table.read(file) for file in beside if str(file) not in trees]
    if lists := [table for table in others if photo_table.lists_photos(table, columns)]:
        listed = some(table.file for table in lists)
        log.info("Going by %s, not by the folders' names.", listed)
        levels, photos = _read_tables(lists, columns)
        ids = {normalize("NFC", photo.id).removeprefix(f"{root}/") for photo in photos}
        if unlisted := [p for p in listing.photos_below(root) if normalize("NFC", p) not in ids]:
            log.warning("Leaving out unlisted photos (%d): %s.", len(unlisted), some(unlisted, 3))
        return _assemble(levels, photos, root), taxonomy, ()
    if others and not taxonomy and columns.binding:
        log.warning(
            "Passing over %s, which lists no photos. If it is the tree, set data.taxonomy to it.",
            some(table.file for table in others),
        )
    photos = _read_folders(root)
    chosen = columns.levels if columns.binding else ()
    depth = max((len(photo.names) for photo in photos), default=0)
    levels = _level_names(depth, () if taxonomy else chosen)
    return _assemble(levels, photos, root), taxonomy, chosen


def has_table(folder: epath.Path) -> bool:
    return bool(_tables(folder))


def _tables(folder: epath.Path) -> list[epath.Path]:
    names = listing.children(folder)[1]
    return [folder / name for name in names if name.lower().endswith(tables.SUFFIXES)]


def _top(root: epath.Path) -> epath.Path:
    """Goes down through folders that only wrap a table or the splits."""
    folder = root
    for _ in range(4):
        folders, names = listing.children(folder)
        if has_table(folder) or any(tidy(name).lower() in SPLITS for name in folders):
            return folder
        if len(folders) != 1 or any(map(listing.is_photo, names)):
            break
        folder /= folders[0]
    return root


def _read_tables(lists: list[Table], columns: Columns) -> tuple[Names, list[Photo]]:
    """One table, or one for each split."""
    splits = [SPLITS.get(table.file.stem.lower()) for table in lists]
    if len(lists) > 1 and not all(splits):
        names = some(table.file for table in lists)
        raise UserError(
            f"Several tables list photos: {names}.\n"
            "Name one of them as the data, or move them away to go by the folders."
        )
    photos = []
    for table, split in sorted(zip(lists, splits, strict=True), key=lambda p: p[1] != "train"):
        levels, listed = photo_table.read(table, columns, split or "train")
        columns = columns._replace(levels=levels)
        photos += listed
    listings = Counter(photo.id for photo in photos)
    if twice := [name for name, count in listings.items() if count > 1]:
        raise UserError(
            f"Photos are listed in two splits' tables: {some(twice)}. Keep each in one."
        )
    return levels, photos


def _read_folders(root: epath.Path) -> list[Photo]:
    paths = listing.photos_below(root)
    if garbled := [path for path in paths if path != path.encode(errors="replace").decode()]:
        raise UserError(f"Some names in {root} are not UTF-8: {ascii(some(garbled))}. Rename them.")
    names_of = {
        folder: tuple(filter(None, map(tidy, folder.split("/"))))
        for folder in {path.rpartition("/")[0] for path in paths}
    }
    tops = {names[0] for names in names_of.values() if names}
    splits = {top: SPLITS[top.lower()] for top in tops if top.lower() in SPLITS}
    # Beside `bus` and `car`, a lone `train` is a class.
    if len(splits) == 1 and len(tops) > 1:
        _check_no_other_split(set(names_of.values()), *splits)
        log.info("Taking the folder %s as a class, since there is no other split.", some(splits))
        splits = {}
    if splits and (strays := sorted(tops - set(splits))):
        log.warning("Leaving out the folders beside the splits: %s.", some(strays))
    photos = []
    for path in paths:
        names = names_of[path.rpartition("/")[0]]
        if not splits or not names:
            photos.append(Photo(path, root / path, "train", names))
        elif names[0] in splits:
            photos.append(Photo(path, root / path, splits[names[0]], names[1:]))
    return photos


def _check_no_other_split(folders: set[Names], split: str) -> None:
    classes = {names[1:] for names in folders if names[:1] == (split,) and names[1:]}
    alike = Counter(names[0] for names in folders if names[1:] in classes and names[0] != split)
    if others := sorted(top for top, count in alike.items() if 2 * count > len(classes)):
        raise UserError(
            f"The folder {others[0]} repeats the classes of {split}, but is not named as a split.\n"
            "Call the splits train, val and test."
        )


def _level_names(depth: int, chosen: Names) -> Names:
    if chosen and depth and len(chosen) != depth:
        raise UserError(
            f"data.level_columns names {len(chosen)} levels, but the folders are {depth} deep."
        )
    return chosen or tuple(f"level{n}" if depth > 1 else "label" for n in range(1, depth + 1))


def _assemble(levels: Sequence[str], photos: list[Photo], root: epath.Path) -> Dataset:
    named = [photo._replace(id=normalize("NFC", photo.id)) for photo in photos if photo.names]
    named.sort(key=lambda photo: photo.id)
    if not named:
        raise UserError(
            f"{root} holds no photos with names. The data must be folders such as "
            "family/species/photo.jpg, a table of paths and names, a benchmark, or prepared data."
        )
    if unnamed := [photo.id for photo in photos if not photo.names]:
        log.warning("Leaving out photos without a class (%d): %s.", len(unnamed), some(unnamed, 3))
    filed = _as_filed_in_train(named)
    whole = completed(sorted(set(filed.values())), len(levels))
    taxonomy = Taxonomy.of(levels, whole)
    if ended := [path for path in whole if whole[path] != path]:
        log.info("Classes that end above the finest level (%d): %s.", len(ended), shown(ended))
    labels = {key: taxonomy.labels(whole[path]) for key, path in filed.items()}
    splits: dict[str, list[Record]] = {"train": [], "val": [], "test": []}
    for photo in named:
        splits[photo.split].append(Record(photo.id, photo.image, labels[photo.split, photo.names]))
    return Dataset(taxonomy, {split: found for split, found in splits.items() if found}, "own")


def _as_filed_in_train(photos: list[Photo]) -> dict[tuple[str, Names], Names]:
    """Each split's paths. Where train alone has a class's name in another place, train wins."""
    filed = {(photo.split, photo.names): photo.names for photo in photos}
    trained = by_name(path for split, path in filed if split == "train")
    known = {p[:end] for paths in trained.values() for p in paths for end in range(len(p) + 1)}
    moves = []
    for split, path in filed:
        there = trained.get(path[-1], [])
        if path not in known and len(there) == 1 and (split, there[0]) not in filed:
            filed[split, path] = there[0]
            moves.append(f"{shown([path])} in {split} is {shown(there)} in train")
    if moves:
        log.warning("Filed differently, and counted as in train: %s.", some(moves, 20))
    return filed
