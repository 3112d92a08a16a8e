"""Whether labels from a file tell more than the class folders that their photos lie in."""

import re
from collections.abc import Callable

from chrf_jax.base.taxonomy import Names
from chrf_jax.data.layouts.labels import Labels, Photo
from chrf_jax.data.options import Options

Filed = tuple[str, Names]  # a photo's split and names, by its folders

DETECTED = {"animal", "person", "vehicle", "object"}
TRAITS = {"sex", "age", "view", "pose", "quality", "site", "location", "camera", "year"}


def why_folders_win(found: Labels, filed: Callable[[Photo], Filed | None], options: Options) -> str:
    """Words that follow the file's name, or nothing if the labels win."""
    finest = {photo.names[-1] for photo in found.photos if photo.names}
    if not finest & options.classes and (len(finest) < 2 or finest <= DETECTED):
        return "which names no classes to tell apart. To go by it, pass it as the data"
    if set(found.levels) <= TRAITS - set(options.levels):
        return "which gives traits. To learn those, set data.level_columns"
    pairs = {(photo.split, photo.names, filed(photo)) for photo in found.photos if photo.names}
    if any(not there or split not in ("train", there[0]) for split, _, there in pairs):
        return ""
    classes = {(names, there[1]) for _, names, there in pairs if there}
    ours, theirs = map(set, zip(*classes, strict=True))
    # Columns that the user names must fit the folders, whose levels they would name.
    fits = options.levels != found.levels or len(found.levels) == max(map(len, theirs))
    one_to_one = len(classes) == len(ours) == len(theirs)
    unwrapped = len({folders[0] for folders in theirs}) > 1
    same = fits and one_to_one and unwrapped and all(_alike(*pair) for pair in classes)
    return "which says the same as the folders" if same else ""


def _alike(names: Names, folders: Names) -> bool:
    """Whether the names spell the last folders' names, or only number them."""
    ours, theirs = ([re.sub(r"[\W_]", "", n).casefold() for n in path] for path in (names, folders))
    return ours == theirs[-len(ours) :] or (len(ours) == 1 and ours[0].isdigit())
