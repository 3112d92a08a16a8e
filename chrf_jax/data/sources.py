"""From `data.name`, `data.root` and `data.taxonomy` to a checked data set."""

import dataclasses
import logging
from collections import Counter
from collections.abc import Iterator

from etils import epath

from chrf_jax.data import (
    archives,
    assembly,
    box_files,
    checklists,
    drawn,
    listing,
    names,
    photo_check,
    prepared,
    rows,
    taxonomies,
)
from chrf_jax.data.benchmarks import BENCHMARKS
from chrf_jax.data.dataset import Dataset, Reading
from chrf_jax.data.given_boxes import GivenBox
from chrf_jax.data.layouts import nabirds, own_data
from chrf_jax.data.locating import Finder
from chrf_jax.data.options import PASSED_OVER, Options
from chrf_jax.data.rows import LabelledPhoto, LabelledPhotos
from chrf_jax.settings.data import WITHHELD, DataSettings
from chrf_jax.utils import files, user_tables
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.taxonomy import plain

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
    if root == WITHHELD:
        raise UserError(
            "An export does not say where its photos are.\n"
            "Give their folder or table as --data=PATH or, to train, as --config.data.root=PATH"
        )
    options = options or Options()
    keeps_all = bool(taxonomy) and options.keeps_all_classes
    if keeps_all and name == "own" and not root:
        reading = Reading()
        tree = taxonomies.read(taxonomy, options.levels, options, reading, photo_names=())
        return Dataset(tree, {"train": []}, "own", reading)
    paths = list(map(_opened, roots(root))) or [default_folder(name)]
    listed = box_files.applied(_listed(paths, taxonomy, options), options)
    sound = photo_check.checked(listed, ",".join(map(str, paths)), options.settings)
    if keeps_all or sound.paths() == listed.paths():
        return sound
    return taxonomies.under(sound, sound.taxonomy)


def roots(root: str) -> list[str]:
    """Splits `data.root` at its commas, unless the whole is a path that exists."""
    if "," not in root or (not files.is_remote(root) and files.absolute(root).exists()):
        return [root] if root else []
    return [each.strip() for each in root.split(",") if each.strip()]


def absolute(root: str) -> str:
    return ",".join(str(files.absolute(each)) for each in roots(root))


def _listed(paths: list[epath.Path], taxonomy: str, options: Options) -> Dataset:
    """Reads the data set as its labels have it, before any photo is opened."""
    data = options.settings
    first = paths[0]
    found: Dataset | LabelledPhotos | None = _read_known_layout(first, options)
    columns = options.levels if options.strict else ()  # of the taxonomy, if the data has none
    if not found:
        beside = own_data.taxonomy_beside(first)
        taxonomy = taxonomy or (beside if options.strict else "")
        if taxonomy or beside:
            options = options._replace(under_taxonomy=True)
        if taxonomy:
            options = options._replace(known=taxonomies.names_in(taxonomy))
        found = own_data.read(first, options, taxonomy or beside)
        taxonomy = taxonomy or (own_data.taxonomy_sheet(found) if options.strict else "")
        if not found.files[0].is_dir() or PASSED_OVER in columns:
            columns = ()
    if paths[1:]:
        found = assembly.merged(_with_others(_as_photos(found), paths[1:], options))
    if isinstance(found, LabelledPhotos):
        found = assembly.assembled(found, data)
    elif found.origin not in BENCHMARKS:
        found = _with_clean_names(found, data)
    if not found.paths():
        raise UserError(f"{first} lists no photos.")
    if options.strict:
        _check_settings_were_used(found, options)
    if not taxonomy:
        return taxonomies.under(found, found.taxonomy)
    photo_names = {plain(path[-1]) for path in found.paths()}
    tree = taxonomies.read(taxonomy, columns, options, found.reading, photo_names)
    if found.origin not in BENCHMARKS:
        tree = checklists.with_new_classes(tree, found)
    taxonomies.check(found, tree, taxonomy, columns)
    return taxonomies.under(found, tree, options.keeps_all_classes)


def _with_others(
    first: LabelledPhotos, paths: list[epath.Path], options: Options
) -> list[LabelledPhotos]:
    """Reads further roots with the first one's columns, where they have them."""
    classes = {photo.names for photo in first.photos}
    known = frozenset(plain(name) for path in classes for name in path)
    options = options._replace(levels=options.levels or first.levels, strict=False, known=known)
    others = (
        _read_known_layout(path, options) or own_data.read(path, options, "") for path in paths
    )
    return [first, *map(_as_photos, others)]


def _as_photos(found: Dataset | LabelledPhotos) -> LabelledPhotos:
    if isinstance(found, LabelledPhotos):
        return found
    photos = [
        LabelledPhoto(
            record.photo_id,
            record.image,
            split,
            found.taxonomy.path(record.labels),
            record.group,
            box=GivenBox(record.box) if record.box else None,
        )
        for split, records in found.splits.items()
        for record in records
    ]
    return LabelledPhotos([epath.Path()], found.taxonomy.levels, photos, found.reading)


def _with_clean_names(dataset: Dataset, data: DataSettings) -> Dataset:
    tree, moves = names.cleaned_tree(dataset.taxonomy, data, dataset.reading, in_order=False)
    moves = {path: moves[path] for path in dataset.paths() if path in moves}
    nameless = {dataset.taxonomy.labels(path) for path in dataset.paths() - moves.keys()}
    lost = [record.id for record in dataset.records() if record.labels in nameless]
    if lost:
        dataset.reading.left_out["photos without a class"] += lost
    return dataset.relabelled(tree, moves)


def _check_settings_were_used(found: Dataset, options: Options) -> None:
    for condition in options.where if found.origin else ():  # prepared data was chosen already
        if condition.column not in map(user_tables.heading, found.reading.roles):
            choices = some(found.reading.roles, 40) or "none"
            raise UserError(
                f"data.where asks for '{condition.column}', but the columns are {choices}."
            )
    asks_for_groups = options.group or options.settings.group_gap
    if asks_for_groups and not any(record.group for record in found.records()):
        key = "group_column" if options.group else "group_gap"
        raise UserError(
            f"data.{key} is '{getattr(options.settings, key)}', but the data gives no photo a "
            "value for it.\nList the photos in a table with such a column, or clear the setting."
        )


def shortfall(name: str, dataset: Dataset) -> str:
    """Says how a copy differs from the published benchmark, or nothing if it does not."""
    found = dataset.origin or name
    if found not in BENCHMARKS:
        return "The data is not a published benchmark."
    benchmark = BENCHMARKS[found]
    if name in BENCHMARKS and name != found:
        return f"The data is {benchmark.title}, not {BENCHMARKS[name].title}."
    sizes = Counter({split: len(records) for split, records in dataset.splits.items()})
    if "val" not in benchmark.sizes:  # so any validation photos were taken out of train
        sizes["train"] += sizes["val"]
    differences = [
        f"{sizes[split]} of {published} {split} photos"
        for split, published in benchmark.sizes.items()
        if sizes[split] != published
    ]
    if not differences:
        return ""
    return f"Not the full {benchmark.title} benchmark: {', '.join(differences)}."


def default_folder(name: str) -> epath.Path:
    if name == "own":
        raise UserError(
            "Say where your photos are with --config.data.root=PATH: folders such as "
            "family/species/photo.jpg, or a table of paths and names.\n"
            "With no photos yet, start from names: --config=fast:best --config.data.taxonomy=FILE"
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
    """Gives the folder or table that a root means, and unpacks an archive first."""
    path = files.absolute(root)
    if not path.exists():
        raise UserError(f"The data path {path} does not exist.")
    if path.is_dir() or path.suffix.lower() in own_data.SUFFIXES:
        return path
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path} is a spreadsheet. Save it as CSV UTF-8 or .xlsx, and pass that.")
    if listing.is_photo(path.name):
        raise UserError(f"{path} is one photo. Pass the folder that holds the classes' folders.")
    unpacked = archives.unpack(path)
    folders, loose = listing.children(unpacked)
    return unpacked / folders[0] if len(folders) == 1 and not loose else unpacked


def _read_known_layout(root: epath.Path, options: Options) -> Dataset | LabelledPhotos | None:
    """Reads a benchmark or prepared data. What is left of a broken one is not taken as folders."""

    def read_as(dataset: Dataset, source: str) -> Dataset:
        return dataclasses.replace(dataset, reading=Reading([source]))

    if not root.is_dir():
        return None
    if drawn.is_in(root):
        return read_as(drawn.read(root), f"{root} as the drawn pictures")
    remains: list[str] = []
    for layer in _layers(root):
        found = {top: MARKERS[name] for top, held in layer for name in held if name in MARKERS}
        if len(found) > 1:
            raise UserError(f"There are several copies of data: {some(found)}. Name one of them.")
        for top, layout in found.items():
            if len(layer) > 1:
                log.info("Reading the data set in %s, and nothing beside it.", top)
            if layout == "prepared":
                return read_as(prepared.read(top), f"{top} as prepared data")
            lists = nabirds.find(top)
            if lists:
                return rows.read(nabirds.read(lists, top, options), Finder(top), options)
            benchmark = BENCHMARKS[layout]
            marker = next(name for name in benchmark.markers if (top / name).exists())
            dataset = dataclasses.replace(benchmark.read(top), origin=layout)
            return read_as(dataset, f"{top} as {benchmark.title}, since it has {marker}")
        remains += filter(None, (_remains(top, held) for top, held in layer))
    if remains and not own_data.has_table(root):
        raise UserError(remains[0])
    return None


def _remains(folder: epath.Path, held: list[str]) -> str:
    """Says what is wrong if the folder looks like a broken copy of known data."""
    if any(".array_record-" in name for name in held):
        return f"{folder} is not prepared data, which has a {prepared.MARKER} once it is whole."
    for benchmark in BENCHMARKS.values():
        if folder.name in benchmark.folders:
            return (
                f"{folder} is not {benchmark.title}, which holds {benchmark.layout}.\n"
                "Copy it again, or rename the folder if the photos are your own."
            )
    return ""


def _layers(root: epath.Path) -> Iterator[list[tuple[epath.Path, list[str]]]]:
    """Lists folders and their contents by depth, as deep as an archive or TFDS nests its data."""
    folders = [root]
    for _ in range(4):  # TFDS nests name/config/version
        listed = [(folder, *listing.children(folder)) for folder in folders]
        yield [(folder, below + held) for folder, below, held in listed]
        folders = [folder / name for folder, below, _ in listed for name in below]
