"""Times opening a user's data, and its peak memory, on a first start and on a second."""

import argparse
import json
import logging
import multiprocessing
import os
import pathlib
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from PIL import Image

from chrf_jax.data import splits
from chrf_jax.settings.data import DataSettings


def write(root: pathlib.Path, records: int, classes: int) -> None:
    """Nested folders of tiny photos, and a table of the same."""
    rows = ["path,order,family,species"]
    for number in range(classes):
        names = f"order{number // 100}", f"family{number // 10}", f"species{number}"
        folder = root.joinpath("photos", *names)
        folder.mkdir(parents=True)
        Image.new("RGB", (16, 16), number).save(folder / "0.jpg")
        for photo in range(records // classes):
            if photo:
                os.link(folder / "0.jpg", folder / f"{photo}.jpg")
            rows.append(",".join([f"{folder.relative_to(root)}/{photo}.jpg", *names]))
    (root / "labels.csv").write_text("\n".join(rows))


def start(root: pathlib.Path) -> dict[str, float]:
    logging.disable()  # it would point out that the photos are copies
    data = DataSettings(name="own", root=str(root), validation_share=0.2)
    memory, began = peak_megabytes(), time.perf_counter()
    splits.for_training(data).fingerprint()
    seconds = round(time.perf_counter() - began, 2)
    return {"seconds": seconds, "added_megabytes": round(peak_megabytes() - memory)}


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6  # KiB on Linux


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=120_000)
    parser.add_argument("--classes", type=int, default=2000)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = pathlib.Path(scratch)
        os.environ["CHRF_CACHE"] = str(root / ".cache")
        in_new_process(write, root, args.records, args.classes)  # a child inherits our peak
        for layout in "photos", "labels.csv":
            for turn in "first", "second":
                measured = in_new_process(start, root / layout)
                print(json.dumps({"data": layout, "start": turn, **measured}))


def in_new_process(function: Callable[..., Any], *arguments: object) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    main()
