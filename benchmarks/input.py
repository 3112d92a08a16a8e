"""Times decoding and augmenting CUB's photos on one core, against a Pillow and NumPy loop."""

import argparse
import itertools
import json
import os
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from PIL import Image

from chrf_jax.backbones import BACKBONES
from chrf_jax.data.dataset import Record
from chrf_jax.data.pipeline import Pipeline, preparation
from chrf_jax.data.sources import open_dataset
from chrf_jax.layers import colour
from chrf_jax.settings.parts import ImageSettings

BATCH = 8
BACKBONE = BACKBONES["resnet50"]


def plain_loop(records: Sequence[Record], with_colour: bool) -> Iterator[np.ndarray]:
    rng = np.random.default_rng(0)
    mean, deviation = 255 * np.float32(BACKBONE.mean), 255 * np.float32(BACKBONE.deviation)

    def load(record: Record) -> np.ndarray:
        image = Image.open(record.image).convert("RGB").resize((512, 512), Image.BILINEAR)
        top, left = rng.integers(65, size=2)
        x = np.asarray(image)[top : top + 448, left : left + 448]
        x = x[:, ::-1] if rng.random() < 0.5 else x
        if not with_colour:
            return x
        x = np.clip(x * np.float32(rng.uniform(0.874, 1.126)), 0, 255)
        grey = (x @ np.float32([0.299, 0.587, 0.114]))[..., None]
        x = np.clip(grey + np.float32(rng.uniform(0.5, 1.5)) * (x - grey), 0, 255)
        return (x - mean) / deviation

    while True:
        yield np.stack([load(records[i]) for i in rng.integers(len(records), size=BATCH)])


def images_per_second(batches: Iterator, count: int) -> float:
    next(batches)
    start = time.perf_counter()
    for _ in itertools.islice(batches, count):
        pass
    return count * BATCH / (time.perf_counter() - start)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="", help="CUB's folder (default: download it)")
    parser.add_argument("--batches", type=int, default=50)
    args = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    records = open_dataset("cub", args.root).splits["train"]
    pipeline = Pipeline(records, preparation(ImageSettings(), train=True), BATCH)
    on_device = jax.jit(
        lambda x: BACKBONE.normalize(colour.jitter(jax.random.key(0), x, 0.126, 0.5))
    )
    loops = {
        "ours": (on_device(images).block_until_ready() for images, _ in pipeline.training(0)),
        "plain": plain_loop(records, with_colour=True),
        "ours_without_colour": pipeline.training(0),
        "plain_without_colour": plain_loop(records, with_colour=False),
    }
    print(json.dumps({name: images_per_second(it, args.batches) for name, it in loops.items()}))


if __name__ == "__main__":
    main()
