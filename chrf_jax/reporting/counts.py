"""Counts the sightings of each class, by folder and by day."""

import collections
import contextlib
import logging
import os
import posixpath
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

from chrf_jax.data import sightings
from chrf_jax.utils import files, tables, workbooks
from chrf_jax.utils.errors import UserError
from chrf_jax.utils.taxonomy import Names
from chrf_jax.utils.user_tables import Table

log = logging.getLogger(__name__)

Entry = Mapping[str, Any]  # as `Model.predict` gives it

COLUMNS = "folder", "day", "class", "level", "sightings"
# Why there is no answer. A sighting counts under the first that any of its entries has.
UNDECIDED = "undecided"
UNKNOWN = "unknown or empty"
NO_BOX = "no box"


def count(entries: Iterable[Entry]) -> list[dict[str, Any]]:
    """Gives rows of `folder`, `day`, `class`, `level` and the number of `sightings`.

    A sighting is a group or, without one, a photo. It counts once for each class that it shows,
    on the day of its first photo. Those without an answer have rows with no level.
    """
    members: dict[Hashable, list[Entry]] = {}
    for entry in entries:
        members.setdefault(_sighting(entry), []).append(entry)
    totals = collections.Counter[tuple[str, str, Names, str]]()
    for sighting in members.values():
        folder = sighting[0].get("folder", posixpath.dirname(sighting[0]["path"] or ""))
        day = min(filter(None, map(_time, sighting)), default="")[:10]
        for lineage, level in _classes(sighting).items():
            totals[folder or os.curdir, day, lineage, level] += 1

    lineages = {lineage for _, _, lineage, level in totals if level}
    uses = collections.Counter((len(lineage), lineage[-1]) for lineage in lineages)
    rows = []
    for key in sorted(totals, key=lambda key: (key[:2], not key[3], key[2])):
        folder, day, lineage, level = key
        has_namesake = uses[len(lineage), lineage[-1]] > 1
        name = "/".join(lineage) if has_namesake else lineage[-1]
        rows.append(dict(zip(COLUMNS, (folder, day, name, level, totals[key]), strict=True)))
    return rows


def check_file(path: str) -> None:
    """Accepts a new file, or one that holds earlier counts."""
    file = files.absolute(path)
    if file.suffix.lower() not in (".csv", ".xlsx"):
        raise UserError("--counts must end in .csv or .xlsx, as in --counts=counts.csv")
    if not file.exists():
        return
    with contextlib.suppress(UserError, OSError):
        if set(Table.read(file).header) >= {"class", "sightings"}:
            return
    raise UserError(f"{file} exists, and holds no counts. Choose another --counts.")


def write(rows: Sequence[Mapping[str, Any]], path: str) -> None:
    """Writes CSV or a workbook. Earlier counts that differ are kept beside it."""
    file = files.absolute(path)
    cells = [[row[column] for column in COLUMNS] for row in rows]
    if file.exists():
        as_text = [list(map(str, row)) for row in cells]
        if [row for _, row in Table.read(file).rows] == as_text:
            log.info("%s has these counts already.", file)
            return
        earlier = files.name_for_earlier(file)
        file.rename(earlier)
        log.warning("The counts have changed. The file as it was is kept as %s.", earlier)
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix.lower() == ".xlsx":
        files.write_bytes(file, workbooks.as_xlsx("counts", COLUMNS, cells))
    else:
        files.write_bytes(file, tables.as_csv([COLUMNS, *cells]).encode(errors="backslashreplace"))
    log.info("Wrote %s.", file)


def why_unanswered(entry: Entry) -> str:
    if entry["box"] is None:  # the user's detector found nothing, so the model was not asked
        return NO_BOX
    return UNKNOWN if entry["unknown"] else UNDECIDED


def _sighting(entry: Entry) -> Hashable:
    if str(entry.get("group")) not in ("None", "", "nan", "<NA>"):
        return "group", entry["group"]
    return entry["path"] or object()


def _time(entry: Entry) -> str | None:
    if "time" in entry:
        return entry["time"]
    return sightings.first_time(filter(None, entry.get("paths", [entry["path"]])))


def _classes(sighting: Sequence[Entry]) -> dict[Names, str]:
    """Gives each answer's level by its lineage. A gull beside a Herring Gull may be that gull."""
    answers = [entry["answer"] for entry in sighting if entry["answer"]]
    if not answers:
        reason = min(map(why_unanswered, sighting), key=[UNDECIDED, UNKNOWN, NO_BOX].index)
        return {(reason,): ""}
    levels = {tuple(answer["lineage"]): answer["level"] for answer in answers}
    above = {lineage[:end] for lineage in levels for end in range(len(lineage))}
    return {lineage: level for lineage, level in levels.items() if lineage not in above}
