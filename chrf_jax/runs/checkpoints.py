"""Orbax checkpoints. The latest alone is kept, and it opens on any number of devices."""

import contextlib
import functools
import re
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath
from jax.sharding import Mesh

from chrf_jax.base.errors import UserError
from chrf_jax.training.step import State, replicated


def latest_step(run_folder: epath.Path) -> int:
    """0 if no whole checkpoint exists."""
    folder = run_folder / "checkpoints"
    if not folder.exists():
        return 0
    return max(
        (found.step for found in ocp.step.standard_name_format().find_all(folder)), default=0
    )


def restore(run_folder: epath.Path, step: int, item: str, shapes: Any, mesh: Mesh) -> Any:
    """Reads `variables` or `optimizer`, replicated over the mesh."""
    target = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=replicated(mesh)), shapes
    )
    folder = run_folder / "checkpoints" / str(step)
    with (
        _faults(f"Cannot read the checkpoint {folder}", "If it is a copy, copy it again."),
        ocp.Checkpointer(ocp.CompositeCheckpointHandler()) as reader,
    ):
        wanted = ocp.args.Composite(**{item: ocp.args.StandardRestore(target)})
        return reader.restore(folder, wanted)[item]


@contextlib.contextmanager
def _faults(failure: str, cure: str) -> Iterator[None]:
    try:
        yield
    except jax.errors.JaxRuntimeError:  # of the device, not of the storage
        raise
    except Exception as error:  # Orbax and TensorStore raise many kinds, with pages of detail
        text = " ".join(str(error.__cause__ or error).split())
        cause = re.search(r"No space left on device|Disk quota exceeded|File too large", text)
        raise UserError(f"{failure}: {cause[0] if cause else text[:200]}.\n{cure}") from None


class Writer:
    """Saves in the background. All hosts call it together."""

    def __init__(self, run_folder: epath.Path) -> None:
        self._faults = functools.partial(
            _faults,
            f"Cannot save a checkpoint in {run_folder}",
            "The last whole one is kept. Mend that, and the same command resumes.",
        )
        options = ocp.CheckpointManagerOptions(max_to_keep=1, cleanup_tmp_directories=True)
        self._manager = ocp.CheckpointManager(run_folder / "checkpoints", options=options)

    def save(self, step: int, state: State) -> None:
        items = ocp.args.Composite(
            variables=ocp.args.StandardSave(state.variables),
            optimizer=ocp.args.StandardSave(state.optimizer),
        )
        with self._faults():
            self._manager.save(step, args=items)

    def close(self) -> None:
        """Returns once the last checkpoint is whole."""
        with self._faults():
            self._manager.close()
