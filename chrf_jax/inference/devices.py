"""The devices that a run is spread over."""

import functools
import pathlib
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh

from chrf_jax.layers.sharding import by_batch
from chrf_jax.methods.method import Method
from chrf_jax.utils.errors import UserError

BFLOAT16_INSTRUCTIONS = {"avx512_bf16", "amx_bf16"}


class UnevenBatch(UserError):
    """A batch cannot be shared out evenly among the devices."""

    def __init__(self, batch_size: int, count: int) -> None:
        self.cause = f"A batch of {batch_size} does not divide among {count} devices."
        self.flag = f"--config.train.batch_size={batch_size + -batch_size % count}"
        super().__init__(f"{self.cause} Give a multiple of {count}, such as {self.flag}")


def make_mesh() -> Mesh:
    # Ordering by host puts each host's share of a batch where one host alone would have it.
    devices = sorted(jax.devices(), key=lambda device: (device.process_index, device.id))
    # Automatic axes let BatchNorm and the banks see the whole batch, as on one device.
    return Mesh(np.array(devices), ("batch",), axis_types=(AxisType.Auto,))


def round_up(batch_size: int) -> int:
    """Gives the least size from that one on which divides among all devices."""
    return batch_size + -batch_size % jax.device_count()


def shard(share: Any, mesh: Mesh) -> Any:
    """Makes global arrays from this host's share of a batch."""
    return jax.make_array_from_process_local_data(by_batch(mesh), share)


def describe() -> dict[str, Any]:
    kind = jax.devices()[0].device_kind
    return {"kind": kind, "count": jax.device_count(), "hosts": jax.process_count()}


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Tells whether it has the instructions. Only Linux on x86 says so."""
    features = pathlib.Path("/proc/cpuinfo")
    return features.exists() and bool(BFLOAT16_INSTRUCTIONS & set(features.read_text().split()))


def fastest_dtype(method: Method, caches_trunk: bool) -> str:
    """On a CPU, only a frozen transformer gains from bfloat16. `method` has the `auto` dtype."""
    gains = caches_trunk and method.backbone.gains_from_bfloat16_on_cpu and cpu_has_bfloat16()
    return "bfloat16" if gains else method.dtype
