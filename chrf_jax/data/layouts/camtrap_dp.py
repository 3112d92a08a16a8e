"""Camtrap DP: tables of deployments, media and observations, and a `datapackage.json`."""

import bisect
import datetime
import logging
from collections import defaultdict
from collections.abc import Sequence

from etils import epath

from chrf_jax.base.errors import UserError
from chrf_jax.base.tables import Table
from chrf_jax.base.taxonomy import RANKS
from chrf_jax.data import downloads
from chrf_jax.data.layouts import labels, locating
from chrf_jax.data.layouts.labels import Entry, Fields, Labels
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

PACKAGE = "datapackage.json"


def find(folder: epath.Path) -> list[epath.Path]:
    """The media and the observations, then what else there is."""
    paths = {name: f"{name}.csv" for name in ("media", "observations", "deployments")}
    if (folder / PACKAGE).is_file() and b"camtrap" in (folder / PACKAGE).read_bytes().lower():
        for resource in _listed(folder / PACKAGE, "resources"):
            if resource.get("name") in paths and "://" not in resource.get("path", "://"):
                paths[resource["name"]] = resource["path"]
    elif not (
        all((folder / paths[name]).is_file() for name in ("media", "observations"))
        and b"mediaid" in labels.head(folder / paths["media"])
    ):
        return []
    media, observations, deployments = (folder / path for path in paths.values())
    return [media, observations, *filter(locating.exists, [deployments, folder / PACKAGE])]


def read(files: Sequence[epath.Path], top: epath.Path, options: Options) -> Labels:
    media = _table(files[0], "mediaid", "filepath")
    observations = _table(files[1], "scientificname")
    taxa, deployments = {}, {}
    for file in files[2:]:
        if file.name == PACKAGE:
            taxa = {taxon.get("scientificname"): taxon for taxon in _listed(file, "taxonomic")}
        else:
            deployments = {row.get("deploymentid"): row for _, row in Table.read(file).dicts()}
    stills = {
        line: {**deployments.get(row.get("deploymentid"), {}), **row}
        for line, row in media.dicts()
        if row.get("filemediatype", "image").lower().startswith("image") and "filepath" in row
    }
    if others := len(media.rows) - len(stills):
        log.info("Passing over media that are not photos (%d).", others)
    rows = []
    for line, said in _observed(media, stills, observations).items():
        event = next(filter(None, (o.get("eventid") or o.get("sequenceid") for o in said)), "")
        for named in _trusted([_named(observation, taxa) for observation in said]):
            rows.append((line, {**stills[line], **named, "eventid": event}))
    known = {"eventid", "species", *(key for _, row in rows for key in row if row[key])}
    levels = labels.chosen_levels(files[1], known, RANKS, options)
    group = options.group if options.group in known else "eventid"
    entries = [
        Entry(
            _path(row, top),
            "train",
            labels.names_at(row, levels),
            row.get(group, ""),
            media.place(line),
        )
        for line, row in rows
    ]
    photos = labels.one_each(locating.located(entries, top / PACKAGE, top))
    return Labels("Camtrap DP", files, levels, photos)


def _listed(package: epath.Path, key: str) -> list[Fields]:
    content = labels.read_json(package)
    items = content.get(key) if isinstance(content, dict) else None
    items = items if isinstance(items, list) else []
    return [labels.fields_of(item) for item in items if isinstance(item, dict)]


def _table(file: epath.Path, *needed: str) -> Table:
    if not locating.exists(file):
        raise UserError(f"{file} is missing. Copy the whole Camtrap DP package.")
    table = Table.read(file)
    if lacking := [name for name in needed if name not in table.header]:
        raise UserError(f"{file} has no column {lacking[0]}, which Camtrap DP needs. Add it.")
    return table


def _observed(
    media: Table, stills: dict[int, dict[str, str]], observations: Table
) -> dict[int, list[Fields]]:
    """By each photo's line, the observations of it and of the events that it lies in."""
    found: dict[int, list[Fields]] = {line: [] for line in stills}
    linked = defaultdict(list)
    for line, row in stills.items():
        for key in "mediaid", "eventid", "sequenceid":
            if key in row:
                linked[key, row[key]].append(line)
    times: dict[str, list[tuple[datetime.datetime, int]]] = {}
    for number, row in observations.dicts():
        if row.get("observationlevel", "").lower() == "event":
            row.pop("mediaid", None)
        links = [(key, row[key]) for key in ("mediaid", "eventid", "sequenceid") if key in row]
        lines = next((linked[link] for link in links if link in linked), [])
        if "mediaid" in row:
            lines = linked["mediaid", row["mediaid"]]
        elif not lines and "eventstart" in row:
            times = times or _times(media, stills)
            taken, place = times.get(row.get("deploymentid", ""), []), observations.place(number)
            first = bisect.bisect_left(taken, (_time(row, "eventstart", place), 0))
            last = bisect.bisect_right(taken, (_time(row, "eventend", place), 2**62))
            lines = [line for _, line in taken[first:last]]
            row.setdefault("eventid", f"{row.get('deploymentid')} {row['eventstart']}")
        for line in lines:
            found[line].append(row)
    return found


def _times(
    media: Table, stills: dict[int, dict[str, str]]
) -> dict[str, list[tuple[datetime.datetime, int]]]:
    """By deployment, its photos in the order of time."""
    times = defaultdict(list)
    for line, row in stills.items():
        time = _time(row, "timestamp", media.place(line))
        times[row.get("deploymentid", "")].append((time, line))
    return {deployment: sorted(taken) for deployment, taken in times.items()}


def _time(row: Fields, key: str, place: str) -> datetime.datetime:
    try:
        time = datetime.datetime.fromisoformat(row.get(key, ""))
    except ValueError:
        raise UserError(
            f"{place}: the {key} is '{row.get(key, '')}'. Write it as 2024-05-31T22:15:00+02:00."
        ) from None
    return time if time.tzinfo else time.replace(tzinfo=datetime.UTC)


def _named(observation: Fields, taxa: dict[str | None, Fields]) -> Fields:
    kind = observation.get("observationtype", "").lower()
    name = observation.get("scientificname") or (kind if kind in labels.NO_TAXA else "")
    taxon = taxa.get(name, {})
    return labels.with_species({**taxon, **observation}, name, taxon.get("taxonrank", ""))


def _trusted(said: list[Fields]) -> list[Fields]:
    """What is said of the photo itself comes before its event, and a person before a machine."""

    def trust(row: Fields) -> tuple[bool, bool, bool]:
        named = any(row.get(rank) for rank in RANKS)
        return named, "mediaid" in row, row.get("classificationmethod") != "machine"

    best = max(map(trust, said), default=None)
    return [row for row in said if trust(row) == best] or [{}]


def _path(row: Fields, top: epath.Path) -> str:
    """A copy in `media/` spares the download."""
    copy = f"media/{row.get('filename')}"
    return (
        copy
        if downloads.is_url(row["filepath"]) and locating.exists(top / copy)
        else row["filepath"]
    )
