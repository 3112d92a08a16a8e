"""What `chrf predict` is asked about: photos, folders or a table, and perhaps their boxes."""

import itertools
import logging
import os
import posixpath
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from chrf_jax.data import (
    box_columns,
    box_files,
    downloads,
    given,
    given_boxes,
    locating,
    rows,
    sightings,
)
from chrf_jax.data.dataset import split_in
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.layouts import columns, table
from chrf_jax.data.listing import PhotoFile
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import Options, headings
from chrf_jax.settings.data import DataSettings
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.errors import UserError, some

log = logging.getLogger(__name__)


class Question(NamedTuple):
    """One answer is given for all its photos."""

    paths: list[str]
    cells: list[str]  # the user's own columns
    boxes: list[GivenBox | None]  # a path each
    empty: Sequence[str] = ()  # further photos, in which the user's detector found nothing
    group: str = ""

    @property
    def photos(self) -> list[str]:
        return [*self.paths, *self.empty]


class Questions(NamedTuple):
    titles: list[str]  # of those columns
    asked: list[Question]
    from_table: bool = False
    group_column: int | None = None
    top: str = ""  # the table's folder, or the one that holds all that was named
    has_table: bool = False  # as opposed to `from_table`, which photos in sightings are too
    checksum: str = ""  # of all that was given, except the photos' content
    megadetector: dict[str, Any] | None = None  # the content of such a file of boxes
    listed_as: Mapping[str, str] = {}  # the photos' names in the file of boxes

    def below_top(self, path: str) -> str:
        whole = path if "://" in path else str(files.absolute(path))
        return whole.removeprefix(posixpath.join(self.top, ""))

    def folder_of(self, question: Question) -> str:
        """Gives its first photo's folder: from the table's folder, or else as it was typed."""
        if not question.photos:
            return ""
        path = question.photos[0]
        return posixpath.dirname(self.below_top(path) if self.has_table else path) or os.curdir


def read(
    named: Sequence[str],
    image_column: str | None,
    group_column: str | None,
    group_gap: float | None = None,
    boxes: str = "",
) -> Questions:
    """Makes a question of each photo or box or, given a group's columns or a gap, each sighting."""
    options = Options(
        headings(image_column or ""),
        group=headings(group_column or ""),
        settings=DataSettings(boxes=boxes),
        prefix="--",
    )
    found = _of_table(named, options) if any(map(_is_table, named)) else _of_photos(named, options)
    if group_gap is not None:
        paths = ["".join(question.paths) for question in found.asked]  # each has one, or none
        groups = sightings.of_paths(paths, [question.group for question in found.asked], group_gap)
        pairs = zip(found.asked, groups, strict=True)
        found = found._replace(asked=[question._replace(group=group) for question, group in pairs])
    if options.box_file:
        found = _with_boxes_from_file(found, options)
    # A box in pixels depends on its photo, which may yet be mended.
    checksum = files.checksum(repr(found).encode(errors="backslashreplace"))
    found = found._replace(asked=_with_checked_boxes(found.asked, options), checksum=checksum)
    if not group_column and group_gap is None:
        return found
    one_column = options.group[0] if len(options.group) == 1 and not group_gap else None
    return _in_sightings(found, one_column)


def _is_table(path: str) -> bool:
    return (
        path.lower().endswith((*user_tables.SUFFIXES, ".txt")) and not files.absolute(path).is_dir()
    )


def _of_photos(named: Sequence[str], options: Options) -> Questions:
    if options.image or options.group:
        raise UserError("--group_column and --image_column need a table of photos.")
    if options.settings.boxes and not options.box_file and not options.ignores_boxes:
        raise UserError(
            f"--boxes is '{options.settings.boxes}', but must be a .json file or a table."
        )
    below = {each: given.paths(each) for each in named}
    asked = [Question([path], [path], [None]) for each in named for path in below[each]]
    places = [each if paths != [each] else posixpath.dirname(each) for each, paths in below.items()]
    folders = [str(files.absolute(place)) for place in places if not downloads.is_url(place)]
    top = "/".join(os.path.commonprefix([folder.split("/") for folder in folders]))
    return Questions(["path"], asked, top=top)


def _of_table(named: Sequence[str], options: Options) -> Questions:
    if len(named) > 1:
        raise UserError("Give one table by itself, or photos and folders.")
    file = files.absolute(named[0])
    sheets = table.all_in(file)
    listed = sheets[0].checked() if len(sheets) == 1 else user_tables.Table.read(file)
    table.check_rows(listed)
    for remark in box_columns.remarks(listed, options):
        log.warning(remark)

    finder = Finder(file.parent)
    paths = rows.paths_in(listed, columns.image(listed, finder, options))
    filled = list(filter(None, paths))
    photos = iter(finder.located(filled, [split_in(file.stem) or ""] * len(filled), file))
    boxes = box_columns.read(listed, options)
    groups = rows.groups_in(listed, options.group, options)
    asked = []
    for path, (_, cells), box, group in zip(paths, listed.rows, boxes, groups, strict=True):
        if path:
            asked.append(Question([_path(next(photos))], cells, [box], group=group))
        else:
            asked.append(Question([], cells, [], group=group))
    return Questions(list(listed.titles), asked, True, top=str(file.parent), has_table=True)


def _path(photo: locating.Located) -> str:
    """Gives a web address's file in the cache if training has fetched it, or else the address."""
    absent = downloads.is_url(photo.id) and not locating.exists(photo.file)
    return photo.id if absent else str(photo.file)


def _with_boxes_from_file(found: Questions, options: Options) -> Questions:
    """Makes a question of each box. A photo that the file does not list stays as it is."""
    paths = [path for question in found.asked for path in question.paths]
    if not paths or any(box for question in found.asked for box in question.boxes):
        return found  # the table itself was named as the file of boxes
    source = box_files.read(options)
    names = source.names_of(paths)
    if not names:
        raise UserError(source.lists_none_of(paths[0]))
    asked = []
    unlisted = []
    for question in found.asked:
        boxes = source.listed.get(names.get("".join(question.paths), ""))
        if boxes is None:
            unlisted += question.paths
            asked.append(question)
        elif boxes:
            asked += [question._replace(boxes=[box]) for box in boxes]
        else:
            asked.append(question._replace(paths=[], boxes=[], empty=question.paths))
    for remark in source.remarks:
        log.info(remark)
    if unlisted:
        log.warning(
            "Photos that %s does not cover are answered without a box (%d): %s.",
            *(source.file, len(unlisted), some(unlisted, 3)),
        )
    return found._replace(asked=asked, megadetector=source.megadetector, listed_as=names)


def _with_checked_boxes(asked: list[Question], options: Options) -> list[Question]:
    photos = [PhotoFile(os.path.expanduser(path)) for question in asked for path in question.paths]
    boxes = [box for question in asked for box in question.boxes]
    checked = iter(given_boxes.in_shares(photos, boxes, options))
    return [each._replace(boxes=list(itertools.islice(checked, len(each.paths)))) for each in asked]


def _in_sightings(found: Questions, heading: str | None) -> Questions:
    """Joins each group's questions. Without a `heading` that tells the group, a column is added."""
    titles = found.titles
    asked = found.asked
    if heading:
        column = list(map(user_tables.heading, titles)).index(heading)
    else:
        column = len(titles)
        titles = [*titles, "sighting" if "group" in titles else "group"]
        asked = [question._replace(cells=[*question.cells, question.group]) for question in asked]
    members: dict[str | int, list[Question]] = {}
    for number, question in enumerate(asked):
        members.setdefault(question.group or number, []).append(question)  # or it is alone
    joined = [question for each in members.values() for question in _joined(each)]
    return found._replace(titles=titles, asked=joined, from_table=True, group_column=column)


def _joined(members: list[Question]) -> list[Question]:
    """Joins a group's rows. A column whose cells differ within the group lists them all.

    If a photo has several boxes they stay apart, since the mean of a fox and a hare is neither.
    """
    paths = [path for row in members for path in row.paths]
    boxes = [box for row in members for box in row.boxes]
    subjects = {(path, box and box.box) for path, box in zip(paths, boxes, strict=True)}
    if len(subjects) > len(set(paths)):
        return members
    by_column = zip(*(row.cells for row in members), strict=True)
    cells = ["; ".join(filter(None, dict.fromkeys(column))) for column in by_column]
    empty = [path for row in members for path in row.empty]
    return [Question(paths, cells, boxes, empty, members[0].group)]
