"""Folders whose names are the classes, perhaps below the splits."""

import logging
import re
from collections import Counter
from collections.abc import Collection

from etils import epath

from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import RANKS, Names, tidy
from chrf_jax.data import placeholders
from chrf_jax.data.dataset import SPLITS
from chrf_jax.data.layouts.labels import Labels, Photo, split_in
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

INATURALIST = re.compile(r"\d{5}_([A-Z][^_]*)" + r"_([^_]*)" * 5 + r"_(.+)")


def read(root: epath.Path, paths: list[str], options: Options) -> Labels:
    if garbled := [path for path in paths if path != path.encode(errors="replace").decode()]:
        raise UserError(f"Some names in {root} are not UTF-8: {ascii(some(garbled))}. Rename them.")
    folders = set(_names_of(paths).values())
    splits, tops = _splits(folders), {names[0] for names in folders if names}
    if not splits and (lone := [top for top in tops if top.lower() in SPLITS]):
        _check_no_other_split(folders, *lone)
        log.info("Taking the folder %s as a class, since there is no other split.", some(lone))
    if splits and (strays := sorted(tops - set(splits))):
        log.warning("Leaving out the folders beside the splits: %s.", some(strays))
    photos = [Photo(path, root / path, *where) for path, where in filed(paths).items()]
    classes = {photo.names for photo in photos if photo.names}
    ranked = classes and all(INATURALIST.fullmatch(names[-1]) for names in classes)
    if ranked and not options.under_taxonomy and set(options.levels) <= set(RANKS):
        levels = options.levels or RANKS
        ranks = {names: _ranks(names[-1], levels) for names in classes}
        photos = [photo._replace(names=ranks.get(photo.names, ())) for photo in photos]
        return Labels("iNaturalist's class folders", [root], levels, photos)
    chosen = options.levels if options.binding and not options.under_taxonomy else ()
    return Labels("class folders", [root], level_names(classes, chosen), photos)


def filed(paths: list[str]) -> dict[str, tuple[str, Names]]:
    """Each photo's split and names, but for those beside the splits."""
    names_of = _names_of(paths)
    splits = _splits(set(names_of.values()))
    where = {
        folder: (splits[names[0]], names[1:]) if splits and names else ("train", names)
        for folder, names in names_of.items()
        if not splits or not names or names[0] in splits
    }
    return {path: where[folder] for path in paths if (folder := path.rpartition("/")[0]) in where}


def level_names(classes: Collection[Names], chosen: Names) -> Names:
    depth = max(map(len, classes), default=0)
    if chosen and depth and len(chosen) != depth:
        raise UserError(
            f"data.level_columns names {len(chosen)} levels, but the folders are {depth} deep."
        )
    return chosen or tuple(f"level{n}" if depth > 1 else "label" for n in range(1, depth + 1))


def _names_of(paths: list[str]) -> dict[str, Names]:
    folders = {path.rpartition("/")[0] for path in paths}
    return {folder: tuple(filter(None, map(tidy, folder.split("/")))) for folder in folders}


def _splits(folders: set[Names]) -> dict[str, str]:
    """The top folders that are splits."""
    tops = {names[0] for names in folders if names}
    nested = {names[0] for names in folders if names[1:]}
    exact = {top: SPLITS[top.lower()] for top in tops if top.lower() in SPLITS}
    if "train" in exact.values() and (len(exact) > 1 or len(tops) == 1):
        return exact
    # Names such as `train_mini` and `test1` count if nothing else is there.
    loose = {top: split for top in nested if (split := split_in(top))}
    flat_ones_fit = all(split_in(top) or placeholders.is_one(top) for top in tops - nested)
    distinct = len(set(loose.values())) == len(nested)
    if len(tops) > 1 and "train" in loose.values() and distinct and flat_ones_fit:
        return loose | exact
    # Beside `bus` and `car`, a lone `train` is a class.
    return {} if len(exact) == 1 and len(tops) > 1 else exact


def _check_no_other_split(folders: set[Names], split: str) -> None:
    classes = {names[1:] for names in folders if names[:1] == (split,) and names[1:]}
    alike = Counter(names[0] for names in folders if names[1:] in classes and names[0] != split)
    if others := sorted(top for top, count in alike.items() if 2 * count > len(classes)):
        raise UserError(
            f"The folder {others[0]} repeats the classes of {split}, but is not named as a split.\n"
            "Call the splits train, val and test."
        )


def _ranks(folder: str, levels: Names) -> Names:
    *above, epithet = folder.split("_", len(RANKS))[1:]
    names = dict(zip(RANKS, [*above, f"{above[-1]} {epithet.replace('_', ' ')}"], strict=True))
    return tuple(names[level] for level in levels)
