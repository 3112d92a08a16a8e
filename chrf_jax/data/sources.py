"""From `data.name`, `data.root` and `data.taxonomy` to a checked data set."""

import dataclasses
import logging
from collections.abc import Iterator

from etils import epath

from chrf_jax.base import files
from chrf_jax.base.errors import UserError, some
from chrf_jax.base.taxonomy import Names, Taxonomy, completed
from chrf_jax.data import archives, checks, drawn, listing, matching, own, placeholders, prepared
from chrf_jax.data.benchmarks import BENCHMARKS
from chrf_jax.data.dataset import Dataset
from chrf_jax.data.layouts import nabirds
from chrf_jax.data.options import Options

log = logging.getLogger(__name__)

NAMES = "own", "drawn", *BENCHMARKS
MARKERS = {marker: name for name, benchmark in BENCHMARKS.items() for marker in benchmark.markers}
MARKERS[prepared.MARKER] = "prepared"


def open_dataset(
    name: str, root: str = "", taxonomy: str = "", options: Options | None = None
) -> Dataset:
    """Gives the data set, under its own taxonomy or another, pruned to the classes present.

    `name` says which data to fetch if there is no `root`. The layout is told from the files.
    """
    if name not in NAMES:
        raise UserError(f"data.name is '{name}', but must be one of {some(NAMES, 9)}.")
    path = _opened(root) if root else _default_folder(name)
    options = options or Options()
    if dataset := _read_known_layout(path, options) if path.is_dir() else None:
        levels = options.levels if options.binding else ()
    else:
        dataset, taxonomy, levels = own.read(path, options, taxonomy)
    blank = options.placeholders_as_unknown
    if dataset.origin not in BENCHMARKS:
        dataset = placeholders.left_out(dataset) if blank else placeholders.warned_of(dataset)
    if not dataset.paths():
        raise UserError(f"{path} lists no photos.")
    listed = _under(dataset, taxonomy, levels, blank)
    sound = checks.checked(listed, path, options.skip_unreadable)
    if not sound.paths():
        raise UserError(f"No photo of {path} can be read. Check that they lie where it says.")
    return sound if sound.paths() == listed.paths() else _under(sound)


def shortfall(name: str, dataset: Dataset) -> str:
    """Says how a copy differs from the published benchmark, or nothing if it does not."""
    found = dataset.origin or name
    if found not in BENCHMARKS:
        return "The data is not a published benchmark."
    benchmark = BENCHMARKS[found]
    if name in BENCHMARKS and name != found:
        return f"The data is {benchmark.title}, not {BENCHMARKS[name].title}."
    counts = [
        f"{len(dataset.splits.get(split, ()))} of {size} {split} photos"
        for split, size in benchmark.sizes.items()
        if len(dataset.splits.get(split, ())) != size
    ]
    return f"Not the full {benchmark.title} benchmark: {', '.join(counts)}." if counts else ""


def _under(
    dataset: Dataset, taxonomy: str = "", columns: Names = (), blank: bool = False
) -> Dataset:
    """blank: whether the taxonomy's placeholders are read as unknown."""
    tree = Taxonomy.read(taxonomy, columns=columns) if taxonomy else dataset.taxonomy
    if taxonomy and blank:
        tree = placeholders.tree_without(tree)[0]
    moves = matching.match(dataset, tree)
    if unknown := sorted({path[-1] for path in dataset.paths() - moves.keys()}):
        raise UserError(
            f"The taxonomy {taxonomy} lacks {some(unknown)}.\n"
            "Add a row for each, or spell them as the taxonomy does."
        )
    if taxonomy and all(len(path) < len(tree.levels) for path in moves.values()):
        raise UserError(
            f"The last column of the taxonomy {taxonomy} ({tree.levels[-1]}) names no photo's "
            "class.\nList its columns, coarse to fine, in --config.data.level_columns."
        )
    if taxonomy and not columns and _starts_with_ids(tree):
        raise UserError(
            f"The first column of the taxonomy {taxonomy} ({tree.levels[0]}) looks like an id.\n"
            "List its columns, coarse to fine, in --config.data.level_columns."
        )
    whole = completed(sorted(moves.values(), key=tree.labels), len(tree.levels))
    order = {path: number for number, path in enumerate(tree.paths)}
    pruned = Taxonomy.of(tree.levels, sorted(whole, key=lambda p: order.get(p, len(order))))
    return dataset.relabelled(pruned, {path: whole[there] for path, there in moves.items()})


def _starts_with_ids(tree: Taxonomy) -> bool:
    """Each row has a top name of its own, yet rows share their next name, or it is a number."""
    top, *below = tree.names
    if not below or len(top) < len(tree.paths):
        return False
    return len(set(below[0])) < len(top) or all(name.isdigit() for name in top)


def _default_folder(name: str) -> epath.Path:
    if name == "own":
        raise UserError(
            "Say where your photos are with --config.data.root=PATH: folders such as "
            "family/species/photo.jpg, or a table of paths and names."
        )
    if name == "drawn":
        return drawn.default_folder()
    benchmark = BENCHMARKS[name]
    if isinstance(benchmark.source, str):
        raise UserError(
            f"{benchmark.title} does not download itself. {benchmark.source}\n"
            f"Then pass --config.data.root=FOLDER, where FOLDER holds {benchmark.layout}."
        )
    return archives.download(name, benchmark.source)


def _opened(root: str) -> epath.Path:
    """A folder or a table."""
    path = files.absolute(root)
    if not path.exists():
        raise UserError(f"The data path {path} does not exist.")
    if path.is_dir() or path.suffix.lower() in own.SUFFIXES:
        return path
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a spreadsheet. Save it as CSV UTF-8 or .xlsx, and pass that.")
    if listing.is_photo(path.name):
        raise UserError(f"{path} is one photo. Pass the folder that holds the classes' folders.")
    unpacked = archives.unpack(path)
    folders, names = listing.children(unpacked)
    return unpacked / folders[0] if len(folders) == 1 and not names else unpacked


def _read_known_layout(root: epath.Path, options: Options) -> Dataset | None:
    """Reads a benchmark or prepared data. What is left of a broken one is not taken as folders."""
    if drawn.is_in(root):
        log.info("Reading %s as the drawn pictures.", root)
        return drawn.read(root)
    remains = []
    for layer in _layers(root):
        found = {top: MARKERS[name] for top, names in layer for name in names if name in MARKERS}
        if len(found) > 1:
            raise UserError(f"There are several copies of data: {some(found)}. Name one of them.")
        for top, layout in found.items():
            if len(layer) > 1:
                log.info("Reading the data set in %s, and nothing beside it.", top)
            if layout == "prepared":
                log.info("Reading %s as prepared data.", top)
                return prepared.read(top)
            if used := nabirds.find(top):
                return own.assembled(nabirds.read(used, top, options), top, options)
            benchmark = BENCHMARKS[layout]
            marker = next(name for name in benchmark.markers if (top / name).exists())
            log.info("Reading %s as %s, since it has %s.", top, benchmark.title, marker)
            return dataclasses.replace(benchmark.read(top), origin=layout)
        remains += [fault for top, names in layer if (fault := _remains(top, names))]
    if remains and not own.has_table(root):
        raise UserError(remains[0])
    return None


def _remains(folder: epath.Path, names: list[str]) -> str:
    if any(".array_record-" in name for name in names):
        return f"{folder} is not prepared data, which has a {prepared.MARKER} once it is whole."
    for benchmark in BENCHMARKS.values():
        if folder.name in benchmark.folders:
            return (
                f"{folder} is not {benchmark.title}, which holds {benchmark.layout}.\n"
                "Copy it again, or rename the folder if the photos are your own."
            )
    return ""


def _layers(root: epath.Path) -> Iterator[list[tuple[epath.Path, list[str]]]]:
    """Folders with what they hold, as far below as an archive or TFDS would put a data set."""
    folders = [root]
    for _ in range(4):  # TFDS nests name/config/version
        listed = [(folder, *listing.children(folder)) for folder in folders]
        yield [(folder, below + names) for folder, below, names in listed]
        folders = [folder / name for folder, below, _ in listed for name in below]
