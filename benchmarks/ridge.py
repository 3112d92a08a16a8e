"""Times one level's fit in closed form and its answers out of fold, on random features."""

import argparse
import json
import time
import tracemalloc

import numpy as np

from chrf_jax.training.ridge import Ridge, on_disk


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, nargs="+", default=[25_000, 50_000, 100_000])
    parser.add_argument("--classes", type=int, default=10_000)
    parser.add_argument("--width", type=int, default=65 * 384, help="default: that of fast")
    flags = parser.parse_args()
    rng = np.random.default_rng(0)
    for photos in flags.photos:
        features = on_disk(photos, flags.width)
        for start in range(0, photos, 1000):
            block = features[start : start + 1000]
            block[:] = rng.standard_normal(block.shape, np.float32) / flags.width**0.5
        tracemalloc.start()
        began = time.perf_counter()
        ridge = Ridge(features, rng.integers(flags.classes, size=photos), flags.classes, 0.05)
        answered = sum(len(rows) for rows, _ in ridge.left_out(np.arange(photos) // 3))
        seconds, (_, peak) = time.perf_counter() - began, tracemalloc.get_traced_memory()
        tracemalloc.stop()
        print(
            json.dumps({"photos": answered, "seconds": seconds, "peak_gb": peak / 1e9}), flush=True
        )


if __name__ == "__main__":
    main()
