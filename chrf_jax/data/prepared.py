"""TFDS data sets in ArrayRecord format: writes ours, and reads anyone's. No TensorFlow."""

import dataclasses
import json
import logging
import pathlib
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from etils import epath

from chrf_jax.data import listing
from chrf_jax.data.dataset import SPLITS, Dataset, Record
from chrf_jax.utils import boxes, files
from chrf_jax.utils.errors import UserError, some
from chrf_jax.utils.progress import image_bar
from chrf_jax.utils.taxonomy import Taxonomy, tidy

log = logging.getLogger(__name__)

MARKER = "dataset_info.json"  # written last, so only a whole data set has it
TAXONOMY = "taxonomy.csv"
VERSION = "1.0.0"
SHARD_PHOTOS = 1024

# `tfds.data_source` finds a data set by name and version. Under a name of our own in the cache,
# any folder can be found, and none is taken for one of TFDS's catalogue, whose code it would load.
ALIAS = "chrf_photos"


@dataclasses.dataclass(frozen=True)
class StoredImage:
    source: Sequence[bytes]  # shared by threads, which ArrayRecord's readers allow
    index: int
    feature: str
    description: str
    state: str  # changes when the data set does

    def read_bytes(self) -> bytes:
        return _value(_example(self.source, self.index), self.feature)

    def __str__(self) -> str:
        return self.description


def write(dataset: Dataset, name: str, data_dir: epath.Path) -> None:
    """Writes `data_dir/name/VERSION`, with the records in order and the images' bytes unchanged."""
    import tensorflow_datasets as tfds  # slow to import

    folder = data_dir / name / VERSION
    folder.mkdir(parents=True, exist_ok=True)
    files.write_text(folder / TAXONOMY, dataset.taxonomy.as_csv())
    boxed = any(record.box for record in dataset.records())
    grouped = any(record.group for record in dataset.records())
    info = tfds.core.DatasetInfo(
        builder=tfds.core.DatasetIdentity(name, tfds.core.Version(VERSION), str(folder), __name__),
        description=f"Written by chrf prepare, with the fingerprint {dataset.fingerprint()}.",
        features=tfds.features.FeaturesDict(
            {
                "id": tfds.features.Text(),
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=dataset.taxonomy.distinct_names[-1]),
                "labels": tfds.features.Sequence(np.int64),
                **({"group": tfds.features.Text()} if grouped else {}),
                **({"box": tfds.features.Text()} if boxed else {}),
            }
        ),
        supervised_keys=("image", "label"),
        disable_shuffling=True,
    )
    info.set_file_format("array_record")
    splits = [
        _write_split(records, "validation" if split == "val" else split, info)
        for split, records in dataset.splits.items()
        if records
    ]
    info.set_splits(tfds.core.SplitDict(splits))
    info.features.save_config(folder)
    files.write_text(folder / MARKER, info.as_json)


def _write_split(records: list[Record], split: str, info: Any) -> Any:
    """Writes a shard at a time. A TFDS builder would hold the whole split on the local disk."""
    import tensorflow_datasets as tfds

    def serialized(record: Record) -> bytes:
        example = {"id": record.id, "image": record.image.read_bytes(), "label": record.labels[-1]}
        if "group" in info.features:
            example["group"] = record.group
        if "box" in info.features:
            example["box"] = boxes.as_text(record.box) if record.box else ""
        return info.features.serialize_example(example | {"labels": list(record.labels)})

    shards = [records[i : i + SHARD_PHOTOS] for i in range(0, len(records), SHARD_PHOTOS)]
    template = tfds.core.ShardedFileTemplate(
        data_dir=info.data_dir, dataset_name=info.name, split=split, filetype_suffix="array_record"
    )
    with (
        tempfile.TemporaryDirectory() as scratch,
        ThreadPoolExecutor(32) as pool,  # each photo in a bucket is a round trip
        image_bar(f"Writing {split}", len(records)) as bar,
    ):
        local = epath.Path(scratch) / "shard"  # ArrayRecord's writer does not go through epath
        for shard, target in zip(shards, template.sharded_filepaths(len(shards)), strict=True):
            examples = enumerate(pool.map(serialized, shard))
            tfds.core.file_adapters.ArrayRecordFileAdapter.write_examples(local, examples)
            local.copy(target)
            bar.update(len(shard))
    size = sum(record.byte_count for record in records)
    return tfds.core.SplitInfo(split, list(map(len, shards)), size, filename_template=template)


def read(folder: epath.Path) -> Dataset:
    """Reads the folder that holds `MARKER`. Other people's classes are one level."""
    info = _info(folder)
    image, label = (_feature(info, kind, folder) for kind in ("Image", "ClassLabel"))
    ours = (folder / TAXONOMY).exists() and "labels" in info.features and "id" in info.features
    if ours:
        label = "labels"
        taxonomy = Taxonomy.read(folder / TAXONOMY, separators=",")
        if taxonomy.distinct_names[-1] != info.features["label"].names:
            raise UserError(f"{folder / TAXONOMY} has changed.\nCopy or prepare it again.")
    else:
        paths = tuple((tidy(name),) for name in info.features[label].names)
        taxonomy = Taxonomy(("label",), paths)
    stored = [split for split in SPLITS if split in info.splits and info.splits[split].num_examples]
    if not stored:
        raise UserError(
            f"{folder} needs a split named train, validation or test, "
            f"but has {some(info.splits) or 'none'}."
        )

    texts = [text for text in ("id", "group", "box") if ours and text in info.features]

    def fill(cache: pathlib.Path) -> None:
        _link_or_copy(folder, cache / ALIAS / VERSION)
        try:
            index = {split: _scan(_source(cache, split), split, label, texts) for split in stored}
        except OSError as error:
            raise UserError(f"{folder} is damaged: {error}\nCopy or prepare it again.") from None
        (cache / "index.json").write_text(json.dumps(index))

    state = _state(folder)
    cache = files.cached(f"data/prepared-{state}", fill)
    splits: dict[str, list[Record]] = {"train": [], "test": []}
    for split, rows in json.loads(files.read_text(cache / "index.json")).items():
        source = _source(cache, split)
        records = []
        for index, (name, labels, *others) in enumerate(rows):
            if labels[0] >= 0:
                photo = StoredImage(source, index, image, f"{name} in {folder}", state)
                said = dict(zip(texts[1:], others, strict=True))
                box = boxes.checked(said["box"].split(), str(photo)) if said.get("box") else None
                group = said.get("group", "")
                records.append(Record(name, photo, tuple(labels), group=group, box=box))
        unlabelled = len(rows) - len(records)
        if unlabelled:
            log.warning("Leaving out %d %s photos that have no label.", unlabelled, split)
        splits.setdefault(SPLITS[split], []).extend(records)
    return Dataset(taxonomy, splits)


def _info(folder: epath.Path) -> Any:
    import tensorflow_datasets as tfds

    try:
        info = tfds.builder_from_directory(folder).info
    except Exception as error:  # TFDS has many kinds, and all have one cure
        cause = str(error).strip().partition("\n")[0]
        raise UserError(f"TFDS cannot open {folder}: {cause}\nCopy or prepare it again.") from None
    if info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
        raise UserError(
            f"{folder} is in {info.file_format.value} format, but training needs ArrayRecord.\n"
            f"Prepare it again with: tfds build {info.name} --file_format=array_record"
        )
    return info


def _feature(info: Any, kind: str, folder: epath.Path) -> str:
    """Names the only feature of a kind or, among several, the usual one."""
    import tensorflow_datasets as tfds

    features = info.features if isinstance(info.features, tfds.features.FeaturesDict) else {}
    found = [key for key in features if isinstance(features[key], getattr(tfds.features, kind))]
    usual = "image" if kind == "Image" else "label"
    if usual in found:
        return usual
    if len(found) != 1:
        raise UserError(
            f"{folder} needs one {kind} feature, but has {some(sorted(found)) or 'none'}.\n"
            f"Prepare it again with one named '{usual}'."
        )
    return found[0]


def _state(folder: epath.Path) -> str:
    """Gives a key that changes when the data set does."""
    stamps = [listing.stamp(str(file)) for file in sorted(folder.iterdir())]
    return files.checksum(f"{stamps} {files.read_text(folder / MARKER)}".encode())[:12]


def _link_or_copy(folder: epath.Path, target: pathlib.Path) -> None:
    target.parent.mkdir()
    if not files.is_remote(folder):
        target.symlink_to(folder)
        return
    log.info("Copying %s into %s", folder, files.cache_folder())
    target.mkdir()
    with ThreadPoolExecutor(8) as pool:
        sources = filter(epath.Path.is_file, folder.iterdir())
        list(pool.map(lambda file: file.copy(target / file.name), sources))


def _source(data_dir: epath.PathLike, split: str) -> Sequence[bytes]:
    """Gives records as bytes, since decoding features that we do not use can need TensorFlow."""
    import tensorflow_datasets as tfds

    return tfds.data_source(
        f"{ALIAS}:{VERSION}",
        split=split,
        data_dir=data_dir,
        download=False,
        try_gcs=False,
        deserialize_method=tfds.decode.DeserializeMethod.RAW_BYTES,
    )


def _scan(source: Sequence[bytes], split: str, label: str, texts: list[str]) -> list[list[Any]]:
    """Lists each record's id, labels and other texts. Reading all finds damage early."""
    rows = []
    with image_bar(f"Indexing {split}", len(source)) as bar:
        for index in range(len(source)):
            example = _example(source, index)
            name, *others = [_value(example, t).decode() for t in texts] or [f"{split}/{index}"]
            rows.append([name, list(example.features.feature[label].int64_list.value), *others])
            bar.update()
    return rows


def _example(source: Sequence[bytes], index: int) -> Any:
    from tensorflow_datasets.proto import tf_example_pb2

    try:
        return tf_example_pb2.Example.FromString(source[index])
    except (RuntimeError, IndexError) as error:  # how ArrayRecord reports a bad or missing shard
        raise OSError(str(error).partition("\n")[0]) from None


def _value(example: Any, name: str) -> bytes:
    return example.features.feature[name].bytes_list.value[0]
