"""A user's own data: what a reader found, and perhaps a taxonomy beside it, as a data set."""

import logging
import re
from collections.abc import Callable
from unicodedata import normalize

from etils import epath

from chrf_jax.base import tables
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import Names, Taxonomy, bridged, completed, tidy
from chrf_jax.data import downloads, listing, placeholders
from chrf_jax.data.dataset import SPLITS, Dataset, Record
from chrf_jax.data.layouts import choosing
from chrf_jax.data.layouts.labels import Labels, Photo
from chrf_jax.data.matching import by_name, shown
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

SUFFIXES = *tables.SUFFIXES, ".txt", ".json", ".xml"  # of the files that can be the data
# What a split without labels has in place of its classes.
NO_CLASS = re.compile(r"-1|all|data|images?|imgs?|photos?|(test|val).*|no[ _-]?label.*", re.I)


def read(root: epath.Path, options: Options, taxonomy: str) -> tuple[Dataset, str, Names]:
    """Gives the data, and the taxonomy table to put it under, if any, with its chosen columns."""
    top = _top(root) if root.is_dir() else root.parent
    beside = _tree_in(top)
    options = options._replace(under_taxonomy=bool(options.under_taxonomy or taxonomy or beside))
    if root.is_dir():
        root = top
        found = choosing.Folder(top, _unwrapped(top), options).read(taxonomy or beside)
    else:
        found = choosing.in_file(root, options)
    beside = beside or _tree_in(found.files[0].parent if found.files != [top] else top, found)
    if beside and not taxonomy and options.binding:
        taxonomy = beside
        log.info("Reading the tree in %s", taxonomy)
    chosen = options.levels if options.binding and found.files == [top] else ()
    return assembled(found, root, options), taxonomy, chosen


def has_table(folder: epath.Path) -> bool:
    return any(name.lower().endswith(tables.TEXT_SUFFIXES) for name in listing.children(folder)[1])


def _tree_in(folder: epath.Path, found: Labels | None = None) -> str:
    """A table called `taxonomy`, or the workbook of labels if it has such a sheet."""
    names = listing.children(folder)[1]
    trees = [folder / n for s in tables.SUFFIXES for n in names if n.lower() == f"taxonomy{s}"]
    books = [file for file in (found.files if found else ()) if file.suffix.lower() == ".xlsx"]
    sheets = (table for book in books for table in tables.Table.all_in(book))
    trees += [table.file for table in sheets if tables.heading(table.sheet) == "taxonomy"]
    return str(trees[0]) if trees else ""


def _wrapped(root: epath.Path, arrived: Callable[[epath.Path, list[str]], bool]) -> epath.Path:
    """Goes down through folders that only wrap another, or stays if it never arrives."""
    folder = root
    for _ in range(4):
        folders, names = listing.children(folder)
        if arrived(folder, folders + names):
            return folder
        if len(folders) != 1 or any(map(listing.is_photo, names)):
            break
        folder /= folders[0]
    return root


def _top(root: epath.Path) -> epath.Path:
    """Where a text table or the splits lie. Ids start there."""
    return _wrapped(
        root,
        lambda folder, names: has_table(folder) or any(tidy(n).lower() in SPLITS for n in names),
    )


def _unwrapped(top: epath.Path) -> epath.Path:
    """Where other label files lie."""
    like = re.compile(r"annotations|occurrences?\.txt|meta\.xml|.*\.(csv|tsv|xlsx|jsonl?)", re.I)
    return _wrapped(top, lambda _, names: any(map(like.fullmatch, names)))


def assembled(found: Labels, root: epath.Path, options: Options) -> Dataset:
    log.info("Reading %s as %s.", some(found.files), found.layout)
    photos = _without_unlabelled_splits(found.photos)
    named = [photo._replace(id=normalize("NFC", photo.id)) for photo in photos if photo.names]
    if not named:
        raise UserError(
            f"{root} holds no photos with names. The data must be folders such as "
            "family/species/photo.jpg, a table of paths and names, a layout of docs/layouts.md, "
            "a benchmark, or prepared data."
        )
    if unnamed := [photo.id for photo in photos if not photo.names]:
        log.warning("Leaving out photos without a class (%d): %s.", len(unnamed), some(unnamed, 3))
    failed = _downloaded([photo for photo in photos if photo.names], options)
    named = sorted((photo for photo in named if photo.image not in failed), key=lambda p: p.id)
    if not named:
        raise UserError(f"No photo of {root} could be downloaded. Check the network.")
    filled = bridged(photo.names for photo in named)
    named = [p._replace(names=filled[p.names]) if "" in p.names else p for p in named]
    filed = _as_filed_in_train(named)
    whole = completed(sorted(set(filed.values())), len(found.levels))
    taxonomy = Taxonomy.of(found.levels, whole)
    if ended := [path for path in whole if whole[path] != path]:
        log.info("Classes that end above the finest level (%d): %s.", len(ended), shown(ended))
    labels = {key: taxonomy.labels(whole[path]) for key, path in filed.items()}
    no_group = set(filter(placeholders.is_one, {photo.group for photo in named}))
    splits: dict[str, list[Record]] = {"train": [], "val": [], "test": []}
    for photo in named:
        group = "" if photo.group in no_group else photo.group
        record = Record(photo.id, photo.image, labels[photo.split, photo.names], group=group)
        splits[photo.split].append(record)
    return Dataset(taxonomy, {split: found for split, found in splits.items() if found}, "own")


def _without_unlabelled_splits(photos: list[Photo]) -> list[Photo]:
    """Tools that need a class for every photo have test photos put in one such as `unknown`."""
    classes = {(photo.split, photo.names) for photo in photos if photo.names}
    trained = {name for split, names in classes if split == "train" for name in names}

    def is_no_class(split: str, names: Names) -> bool:
        if not trained or trained & set(names):
            return False
        if all(placeholders.is_one(name) for name in names):
            return True
        return all(map(NO_CLASS.fullmatch, names)) and sum(s == split for s, _ in classes) == 1

    if not (unlabelled := {found for found in classes if is_no_class(*found)}):
        return photos
    kept = [photo for photo in photos if (photo.split, photo.names) not in unlabelled]
    log.warning(
        "Leaving out unlabelled photos (%d): %s is no class of train.",
        len(photos) - len(kept),
        some(sorted("/".join([split, *names]) for split, names in unlabelled)),
    )
    return kept


def _downloaded(photos: list[Photo], options: Options) -> set[epath.Path]:
    """Fetches those that are web addresses, and gives the files of the ones that failed."""
    absent = [photo for photo in photos if downloads.is_url(photo.id) and not photo.image.exists()]
    if not absent:
        return set()
    if not options.download:
        raise UserError(
            f"{absent[0].place}: {absent[0].id} is a web address.\n"
            f"Fetch such photos ({len(absent)}) with --config.data.download=true."
        )
    failed = downloads.fetch([photo.id for photo in absent], options.skip_unreadable)
    return set(map(downloads.file_for, failed))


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
