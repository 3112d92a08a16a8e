"""Writes a user's data, and reads it as training and evaluation do."""

import logging
import zlib

from etils import epath
from PIL import Image

from chrf_jax import recipe
from chrf_jax.config import preset
from chrf_jax.data import splits
from chrf_jax.runs.folder import Run


def write_photos(root, paths):
    """Each has a colour of its own."""
    for path in paths:
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        colour = tuple(zlib.crc32(path.encode()).to_bytes(4)[:3])
        Image.new("RGB", (4, 3), colour).save(root / path, "PNG")
    return root


def write_folders(root, counts):
    return write_photos(
        root, [f"{at}/{n}.png" for at, count in counts.items() for n in range(count)]
    )


def configured(root, name="own", **data):
    config = preset("cub")
    config.data.update(data, name=name, root=str(root))
    return config


def for_training(root, **data):
    return splits.for_training(configured(root, **data))


def set_up_run(folder, root, **data):
    """A run's files, without its training."""
    config = configured(root, **data)
    dataset, run = splits.for_training(config), Run(epath.Path(folder))
    resolved = recipe.resolve(config, len(dataset.taxonomy.levels), len(dataset.splits["train"]))
    run.folder.mkdir(exist_ok=True)
    run.write_config(resolved, {"data_fingerprint": dataset.fingerprint()})
    run.write_data(dataset)
    return run, dataset


def names(dataset, split=None):
    """By id, the name at each level, with ? where it is unknown."""
    records = dataset.splits[split] if split else dataset.records()
    levels = dataset.taxonomy.names
    return {
        r.id: "/".join(
            level[y] if y >= 0 else "?" for level, y in zip(levels, r.labels, strict=True)
        )
        for r in records
    }


def sizes(dataset):
    return {split: len(records) for split, records in dataset.splits.items() if records}


def capture_logs(caplog, monkeypatch):
    """The command keeps its logs from pytest, once it has run in this process."""
    monkeypatch.setattr(logging.getLogger("chrf_jax"), "propagate", True)
    monkeypatch.setattr(logging.getLogger("chrf_jax"), "handlers", [])
    caplog.set_level(logging.INFO, "chrf_jax")
    return caplog
