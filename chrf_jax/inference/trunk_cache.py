"""A frozen trunk's output for each photo, computed once and kept on disk.

A folder is named by all that decides the output but the photo, and a file by the photo's content.
A file holds the output, the attention, and their CRC.
"""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import logging
import math
import shutil
import zlib
from collections.abc import Callable, Sequence

import jax
import numpy as np
from etils import epath

from chrf_jax.data.dataset import Record
from chrf_jax.data.images import Preparation
from chrf_jax.inference import devices, frozen_trunk, hosts
from chrf_jax.inference.batching import Batching
from chrf_jax.inference.frozen_trunk import Pass
from chrf_jax.layers.sharding import by_batch, replicated
from chrf_jax.methods.method import Method, Variables
from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError, gigabytes
from chrf_jax.utils.progress import image_bar
from chrf_jax.utils.threads import CORES, ahead

log = logging.getLogger(__name__)

STORED = np.dtype("<f2")
CRC_BYTES = 4
ACCELERATOR_BATCH = 32  # for each device


class TrunkCache:
    def __init__(
        self,
        method: Method,
        preparation: Preparation,
        variables: Variables,
        parent: epath.PathLike | None = None,
    ) -> None:
        """parent: a folder to keep the output in, in place of the user's cache."""
        self._variables = jax.device_get(frozen_trunk.own_variables(variables))
        self.preparation = preparation
        self._method = method

        side = preparation.size
        one_photo = jax.ShapeDtypeStruct((1, side, side, 3), np.uint8)
        program = jax.jit(self._compute).lower(self._variables, one_photo)
        self._shapes = Pass(*(array.shape[1:] for array in program.out_info))
        self._sizes = Pass(*map(math.prod, self._shapes))
        self._has_announced = False
        self._verified: set[str] = set()  # the keys whose files are known to be whole

        # The traced program changes with any code that the backbone runs, be it ours or the user's.
        key = hashlib.sha256(f"{program.as_text()} {preparation}".encode())
        for weights in jax.tree.leaves(self._variables):
            key.update(weights.tobytes())
        self._folder = epath.Path(parent or files.cache_folder(), "trunk", key.hexdigest()[:32])

    def _compute(self, variables: Variables, pixels: jax.Array) -> Pass:
        seen = frozen_trunk.run(self._method, variables, pixels)
        return Pass(*(array.astype(STORED) for array in seen))

    def load(self, record: Record, rng: np.random.Generator | None = None) -> np.ndarray:
        numbers = np.fromfile(self._folder / record.key, STORED, self._sizes.output)
        return numbers.reshape(self._shapes.output)

    def view(self, record: Record) -> dict[str, np.ndarray]:
        """Gives what the closer look needs, as a batch of one."""
        numbers = np.fromfile(self._folder / record.key, STORED, sum(self._sizes))
        output, attention = np.split(numbers, [self._sizes.output])
        view = frozen_trunk.view(self._method.backbone, output.reshape(1, *self._shapes.output))
        return view | {"attention": attention.reshape(1, *self._shapes.attention)}

    def grid(self, record: Record) -> np.ndarray:
        """Gives the output as a feature map, [H, W, C]."""
        features = self._method.backbone.features(self.load(record)[None])  # type: ignore[arg-type]
        return np.asarray(features.grid[0])

    def fill(self, records: Sequence[Record], threads: int, stop: Callable[[], bool]) -> bool:
        """All hosts call it together: they share the work, and each keeps all of its results.

        It gives False if it was stopped.
        """
        distinct = list({record.key: record for record in records}.values())
        is_lacking = [not self.holds(record) for record in distinct]
        hosts.wait()
        missing = list(itertools.compress(distinct, hosts.on_any(is_lacking) if distinct else []))
        if not missing:
            return True
        self._announce(len(missing))
        compute, batching = self._engine
        batching = dataclasses.replace(batching, loading_threads=threads)
        batches = batching.run(compute, missing, self.preparation.load)
        with contextlib.closing(batches), image_bar("Running the trunk", len(missing)) as bar:
            photos = itertools.chain.from_iterable(itertools.starmap(zip, batches))
            # Threads write the files, since each waits for the disk.
            stored = ahead(self._store, zip(missing, photos, strict=True), threads)
            with contextlib.closing(stored):
                for number, _ in enumerate(stored):
                    bar.update()
                    if number % batching.size == 0 and hosts.on_any([stop()])[0]:
                        return False
        return True

    @functools.cached_property
    def _engine(self) -> tuple[Callable[[np.ndarray], Pass], Batching]:
        """One CPU gives each core a photo. Otherwise each device takes its share of a batch."""
        mesh = devices.make_mesh()
        program = jax.jit(
            self._compute,
            in_shardings=(replicated(mesh), by_batch(mesh)),
            out_shardings=by_batch(mesh) if jax.process_count() == 1 else replicated(mesh),
        )
        variables = frozen_trunk.at_their_fastest(self._method, self._variables)
        whole = replicated(mesh)
        variables = jax.jit(lambda same: same, in_shardings=whole, out_shardings=whole)(variables)
        on_each = 1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH
        batching = Batching(
            size=on_each * mesh.size,
            streams=CORES if on_each * mesh.size == 1 else 1,
            host=jax.process_index(),
            hosts=jax.process_count(),
        )
        return lambda pixels: program(variables, devices.shard(pixels, mesh)), batching

    def _store(self, computed: tuple[Record, tuple[np.ndarray, ...]]) -> None:
        record, arrays = computed
        if not self.holds(record):  # another host may share the folder
            content = b"".join(array.tobytes() for array in arrays)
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
        return STORED.itemsize * sum(self._sizes) + CRC_BYTES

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
        if not self._has_announced:
            log.info("%s. Later runs reuse it.", claim)
        self._has_announced = True


def _crc(content: bytes) -> bytes:
    return zlib.crc32(content).to_bytes(CRC_BYTES, "little")
