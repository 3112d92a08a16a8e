"""Recognises things that sit in a tree of names.

The public interface is `load`, the model that it gives, `UserError`, the functions of
`chrf_jax.config` that config files use, and the `chrf` command.
"""

import os
from typing import TYPE_CHECKING

from chrf_jax.base.errors import UserError

if TYPE_CHECKING:
    from chrf_jax.model import Model

__all__ = ["UserError", "load"]


def load(run: str | os.PathLike[str]) -> "Model":
    """Opens an export or the latest checkpoint of a run folder, local or gs://."""
    from chrf_jax.model import Model  # here, so that `chrf --help` does not wait for JAX

    return Model(run)
