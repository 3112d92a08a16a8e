"""A frozen trunk's output for each photo, computed once and kept on disk.

A folder is named by all that decides the output but the photo, and a file by the photo's content.
A file holds the numbers, then their CRC.
"""

import contextlib
import functools
import hashlib
import itertools
import logging
import shutil
import zlib
from collections.abc import Callable, Sequence

import jax
import numpy as np
from etils import epath

from chrf_jax.backbones.trunk import Trunk
from chrf_jax.data.dataset import Record
from chrf_jax.data.images import Preparation
from chrf_jax.inference.batching import Batching
from chrf_jax.methods.method import Method, Variables
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError, gigabytes
from chrf_jax.utils.progress import image_bar
from chrf_jax.utils.threads import CORES, ahead

log = logging.getLogger(__name__)

STORED = np.dtype("<f2")
CRC_BYTES = 4
ACCELERATOR_BATCH = 64


class TrunkCache:
    def __init__(
        self,
        method: Method,
        preparation: Preparation,
        variables: Variables,
        parent: epath.PathLike | None = None,
    ) -> None:
        """parent: a folder to keep the output in, in place of the user's cache."""
        trunk = Trunk(method.backbone, stop=method.trunk_stages)
        own = {kind: parts["trunk"] for kind, parts in variables.items() if "trunk" in parts}
        self._variables = jax.device_get(own)
        self._preparation = preparation
        self._backbone = method.backbone

        def compute(variables: Variables, images: jax.Array) -> jax.Array:
            images = method.backbone.normalize(images).astype(method.dtype)
            return jax.numpy.asarray(trunk.apply(variables, images, False), STORED)

        self._compute = jax.jit(compute)
        # On a CPU, each core takes a photo by itself.
        self._batch_size = 1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        side = preparation.size
        images = jax.ShapeDtypeStruct((self._batch_size, side, side, 3), np.uint8)
        program = self._compute.lower(self._variables, images)
        self._shape = program.out_info.shape[1:]
        self._count = int(np.prod(self._shape))
        self._verified: set[str] = set()  # the keys whose files are known to be whole

        # The traced program changes with any code that the backbone runs, be it ours or the user's.
        key = hashlib.sha256(f"{program.as_text()} {preparation}".encode())
        for weights in jax.tree.leaves(self._variables):
            key.update(weights.tobytes())
        self._folder = epath.Path(parent or files.cache_folder(), "trunk", key.hexdigest()[:32])

    def load(self, record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
        return np.fromfile(self._folder / record.key, STORED, self._count).reshape(self._shape)

    def grid(self, record: Record) -> np.ndarray:
        """Gives the output as a feature map, [H, W, C]."""
        features = self._backbone.features(self.load(record)[None])  # type: ignore[arg-type]
        return np.asarray(features.grid[0])

    def fill(self, records: Sequence[Record], threads: int, stop: Callable[[], bool]) -> None:
        """Each host computes what it lacks, since a shuffle can hand it any photo."""
        distinct = {record.key: record for record in records}
        missing = [record for record in distinct.values() if not self.holds(record)]
        if not missing:
            return
        self._announce(len(missing))
        variables = jax.device_put(self._variables, jax.local_devices()[0])
        streams = CORES if self._batch_size == 1 else 1
        batching = Batching(self._batch_size, streams, loading_threads=threads)
        compute = functools.partial(self._compute, variables)
        batches = batching.run(compute, missing, self._preparation.load)
        with contextlib.closing(batches), image_bar("Running the trunk", len(missing)) as bar:
            outputs = itertools.chain.from_iterable(batches)
            # Threads write the files, since each waits for the disk.
            stored = ahead(self._store, zip(missing, outputs, strict=True), threads)
            with contextlib.closing(stored):
                for _ in stored:
                    bar.update()
                    if stop():
                        return

    def _store(self, computed: tuple[Record, np.ndarray]) -> None:
        record, output = computed
        content = output.tobytes()
        files.write_bytes(self._folder / record.key, content + _crc(content))
        self._verified.add(record.key)

    def holds(self, record: Record) -> bool:
        file = self._folder / record.key
        if record.key not in self._verified and file.exists():
            content = file.read_bytes()
            numbers, crc = content[:-CRC_BYTES], content[-CRC_BYTES:]
            if len(content) == self._file_size and crc == _crc(numbers):
                self._verified.add(record.key)
        return record.key in self._verified

    @property
    def _file_size(self) -> int:
        return STORED.itemsize * self._count + CRC_BYTES

    def _announce(self, photos: int) -> None:
        self._folder.mkdir(parents=True, exist_ok=True)
        needed = photos * self._file_size
        free = shutil.disk_usage(self._folder).free
        claim = (
            f"The trunk's output for {photos} photos takes {gigabytes(needed)} in {self._folder}"
        )
        if needed > free:
            raise UserError(
                f"{claim}, but {gigabytes(free)} is free.\n"
                "Make room, point CHRF_CACHE at a larger disk, or lower --config.data.image_size."
            )
        log.info("%s. Later runs reuse it.", claim)


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CRC_BYTES, "little")
