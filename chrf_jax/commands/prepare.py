"""`chrf prepare`"""

import argparse
import logging

from chrf_jax.base import files
from chrf_jax.commands import settings
from chrf_jax.data import prepared, sources
from chrf_jax.data.photo_table import Columns

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    data = settings.from_flags(flags).data
    output = files.empty_output(flags.output)
    # Under the data's own taxonomy, the output stands in for the folder with every preset.
    columns = Columns.of(data)._replace(binding=not data.taxonomy)
    dataset = sources.open_dataset(data.name, data.root, columns=columns)
    prepared.write(dataset, f"chrf_{data.name}", output)
    counts = ", ".join(f"{len(split)} {name}" for name, split in dataset.splits.items())
    log.info("Photos: %s. Levels: %s.", counts, ", ".join(dataset.taxonomy.levels))
    log.info("Train on it with --config.data.root=%s", output)
    if data.taxonomy:
        log.info("data.taxonomy applies on reading, so set it to %s then too.", data.taxonomy)
