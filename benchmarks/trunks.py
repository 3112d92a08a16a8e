"""Times each trunk in bfloat16 beside PyTorch at its best on a CPU, which is a photo a core.

python benchmarks/trunks.py --torch_python PYTHON [BACKBONE ...]

That Python needs torch, transformers and timm. The two take turns, and each figure is the median
of the rounds, in photos a second.
"""

import argparse
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

TRUNKS = (
    "dinov2-small",
    "dinov2-base",
    "dinov2-with-registers-small",
    "siglip2-base",
    "convnext_tiny",
)
PIXELS = np.random.default_rng(0).integers(256, size=(1, 224, 224, 3), dtype=np.uint8)
PHOTOS_A_CORE = 6


def in_jax(name: str) -> Callable[[], object]:
    import jax

    from chrf_jax import nn
    from chrf_jax.inference import frozen_trunk

    backbone, variables = nn.load_pretrained(name)
    dtype = "bfloat16" if backbone.gains_from_bfloat16_on_cpu else "float32"
    method = nn.Chrf(backbone, ((0, 1),), dtype=dtype, branch_stages=0)
    variables = jax.device_put(frozen_trunk.at_their_fastest(method, variables))
    run = jax.jit(lambda variables, pixels: frozen_trunk.run(method, variables, pixels))
    return lambda: jax.device_get(run(variables, PIXELS))


def in_torch(weights: str) -> Callable[[], object]:
    import timm
    import torch
    import transformers

    torch.set_num_threads(1)
    if weights.startswith("timm/"):
        model = timm.create_model(weights.removeprefix("timm/"), pretrained=True, num_classes=0)
    else:
        model = transformers.AutoModel.from_pretrained(weights)
    model = getattr(model, "vision_model", model).eval().bfloat16()

    @torch.inference_mode()
    def run() -> object:
        return model((torch.from_numpy(PIXELS).permute(0, 3, 1, 2) / 127.5 - 1).bfloat16())

    return run


def rate(run: Callable[[], object], cores: int) -> float:
    with ThreadPoolExecutor(cores) as pool:
        list(pool.map(lambda _: run(), range(cores)))
        began = time.perf_counter()
        list(pool.map(lambda _: run(), range(PHOTOS_A_CORE * cores)))
    return PHOTOS_A_CORE * cores / (time.perf_counter() - began)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("backbones", nargs="*", default=TRUNKS)
    parser.add_argument("--torch_python", default=sys.executable)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--as_peer", help=argparse.SUPPRESS)
    flags = parser.parse_args()
    if flags.as_peer:
        run = in_torch(flags.as_peer)
        print("ready", flush=True)
        for cores in sys.stdin:
            print(rate(run, int(cores)), flush=True)
        return

    from chrf_jax import backbones
    from chrf_jax.utils.threads import CORES

    print("| trunk | ours | PyTorch | ours ÷ that |\n|---|---|---|---|")
    for name in flags.backbones:
        weights, *_ = backbones.published_weights(name, backbones.find(name))
        command = [flags.torch_python, __file__, f"--as_peer={weights}"]
        with subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
        ) as peer:
            run, rates = in_jax(name), []
            run()
            peer.stdout.readline()
            for _ in range(flags.rounds):
                print(CORES, file=peer.stdin, flush=True)
                rates.append((float(peer.stdout.readline()), rate(run, CORES)))
        theirs, ours = map(statistics.median, zip(*rates, strict=True))
        print(f"| `{name}` | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main()
