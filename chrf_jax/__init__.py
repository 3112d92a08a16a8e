"""Recognises things that sit in a tree of names.

The public interface is `train`, `load`, the model that they give, `count` and `sort` for its
answers, `UserError`, the modules in `chrf_jax.nn`, the functions of `chrf_jax.config`, and the
`chrf` command.
"""

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from chrf_jax.utils.errors import UserError

# JAX is imported only when it is needed, so that `chrf --help` does not wait for it.
if TYPE_CHECKING:
    from chrf_jax import config, nn
    from chrf_jax.inference.model import Model
    from chrf_jax.reporting.class_folders import sort
    from chrf_jax.reporting.counts import count

__version__ = "0.3.0"
__all__ = ["Model", "UserError", "config", "count", "load", "nn", "sort", "train"]


def train(
    config: "str | os.PathLike[str] | config.ConfigDict",
    overrides: Mapping[str, Any] | None = None,
    workdir: str | os.PathLike[str] | None = None,
    *,
    trust_code: bool = False,
) -> "Model":
    """Trains and tests a model, or resumes the run in `workdir`, and gives it loaded.

    config: a preset such as `"fast"` or `"cub:small,baseline"`, a config file, a run to repeat,
    or a ConfigDict. overrides: settings by dotted key, such as `{"data.root": "photos"}`.
    workdir: the run folder, by default `runs/NAME-seedN` or, if that holds another run, a new one.
    trust_code: as in `load`, for a run that is repeated or resumed.
    """
    from chrf_jax.utils.calls import public_call

    with public_call(trust_code):
        from chrf_jax.training import job
        from chrf_jax.training.request import Request

        finished = job.train(Request.of(config, overrides), workdir)
    assert finished, "nothing asks it to stop"
    return load(finished.run.folder)


def load(run: str | os.PathLike[str], *, trust_code: bool = False) -> "Model":
    """Opens an export or the latest checkpoint of a run folder, local or gs://.

    trust_code: allows the Python files of a model that has its own method or backbone to run.
    Files that you have trained with on this machine are allowed anyway.
    """
    from chrf_jax.utils.calls import public_call

    with public_call(trust_code):
        from chrf_jax.inference.model import Model

        return Model(run)


def __getattr__(name: str) -> Any:
    homes = {
        "Model": "inference.model",
        "count": "reporting.counts",
        "sort": "reporting.class_folders",
    }
    if name in homes:
        return getattr(importlib.import_module(f"chrf_jax.{homes[name]}"), name)
    if name in ("config", "nn"):
        return importlib.import_module(f"chrf_jax.{name}")
    raise AttributeError(f"module 'chrf_jax' has no attribute '{name}'")
