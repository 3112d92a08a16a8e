"""`chrf data` shows what training would read, without importing JAX."""

import argparse
import difflib
import logging
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence

from chrf_jax.data import downloads, matching, prepared, remarks, splits
from chrf_jax.data.dataset import Dataset
from chrf_jax.settings import run as settings
from chrf_jax.settings import schema
from chrf_jax.settings.data import DataSettings
from chrf_jax.settings.keys import Values, under
from chrf_jax.utils import boxes, tables
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import Names

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    data = _settings({"data.name": "own", "data.root": ",".join(flags.paths)} | flags.overrides)
    found = splits.opened(data)
    dataset = splits.made(found, data, {})
    if flags.format == "csv":
        remarks.logged(dataset)
        sys.stdout.write(tables.as_csv(_as_rows(dataset)))
    else:
        sys.stdout.write(_as_text(dataset, remarks.on_splits(found, dataset, data)))
    try:
        splits.check_trainable(found, dataset, data, ["train", "test"])
    except UserError as error:
        log.warning("Training would stop. %s", error)


def _settings(given: Values) -> DataSettings:
    """Checks the settings without a preset, since that imports its method, and so JAX."""
    known = {key: each for key, each in settings.declared(0).items() if key.startswith("data.")}
    for key in given.keys() - known.keys():
        close = difflib.get_close_matches(key, known, 1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise UserError(f"chrf data takes only data settings, and {key} is none.{hint}")
    values = {key: known[key].kind.checked(key, value) for key, value in given.items()}
    return schema.read(DataSettings, under("data", values))


def _as_text(dataset: Dataset, on_splits: Iterator[str]) -> str:
    reading = dataset.reading
    lost = [f"{why} ({len(photos)}): {some(photos)}" for why, photos in reading.left_out.items()]
    typos = tables.as_csv(reading.typos).splitlines()
    sections = {
        "Read": reading.sources,
        "Columns": _aligned(list(reading.roles.items()), numbers=False),
        f"Tree ({', '.join(dataset.taxonomy.levels)})": _tree(dataset),
        "Boxes": remarks.on_boxes(dataset),
        "Spellings that were joined": remarks.spellings(reading),
        f"Read as unknown. {remarks.HOW_TO_KEEP}": sorted(reading.unknown),
        f"Likely typos. {remarks.HOW_TO_RENAME}": typos,
        "Left out": lost,
        "Remarks": [*reading.remarks, *on_splits, *remarks.on_classes(dataset)],
    }
    blocks = ["\n  ".join([title, *lines]) for title, lines in sections.items() if lines]
    return "\n\n".join([*blocks, _totals(dataset)]) + "\n"


def _tree(dataset: Dataset) -> list[str]:
    """Counts each class's photos by split. A class that ends early is shown once."""
    splits = [split for split in ("train", "val", "test") if dataset.splits.get(split)]
    counts = defaultdict[Names, Counter[str]](Counter)
    coarse = Counter[Names]()
    for split in splits:
        for labels, count in Counter(record.labels for record in dataset.splits[split]).items():
            path = dataset.taxonomy.path(labels)
            if labels[-1] < 0:
                coarse[path] += count
            for end in range(1, len(path) + 1):
                counts[path[:end]][split] += count
    lines = [["", "photos", *splits, ""]]
    for path, photos in sorted(counts.items()):
        if matching.ends_early(path) and counts[path[:-1]] == photos:
            continue
        note = f"{coarse[path]} known only to here" if coarse[path] else ""
        numbers = [photos.total(), *(photos[split] for split in splits)]
        lines.append(["  " * (len(path) - 1) + path[-1], *map(str, numbers), note])
    return _aligned(lines, numbers=True)


def _aligned(rows: Sequence[Sequence[str]], numbers: bool) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = []
    for first, *others in rows:
        pad = str.rjust if numbers else str.ljust
        lines.append("  ".join([first.ljust(widths[0]), *map(pad, others, widths[1:])]).rstrip())
    return lines


def _totals(dataset: Dataset) -> str:
    sizes = [f"{len(records)} {split}" for split, records in dataset.splits.items() if records]
    groups = {record.group for record in dataset.records()} - {""}
    photos = sum(map(len, dataset.splits.values()))
    grouped = f", in {len(groups)} groups" if groups else ""
    return f"{photos} photos of {len(dataset.taxonomy.paths)} classes{grouped}: {', '.join(sizes)}."


def _as_rows(dataset: Dataset) -> Iterator[Sequence[str]]:
    """Yields a table that reads back as the same data."""
    boxed = any(record.box for record in dataset.records())
    ours = ["path", "split", "group", *(["box"] if boxed else [])]
    levels = dataset.taxonomy.levels
    yield *ours, *(f"{level}_name" if level in ours else level for level in levels)
    for split, records in dataset.splits.items():
        for record in records:
            by_id = isinstance(record.image, prepared.StoredImage) or downloads.is_url(record.id)
            names = dataset.taxonomy.path(record.labels)
            unknown = [""] * (len(levels) - len(names))
            path = record.photo_id if by_id else str(record.image)
            box = [boxes.as_text(record.box) if record.box else ""] if boxed else []
            yield path, split, record.group, *box, *names, *unknown
