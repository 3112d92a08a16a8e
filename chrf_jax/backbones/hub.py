"""Finds a checkpoint's files: on a disk, in a bucket or on the Hugging Face hub."""

import contextlib
import errno
import json
import re

from etils import epath

from chrf_jax.base import files
from chrf_jax.base.errors import UserError

WEIGHTS_FILE = "model.safetensors"


def weights_file(source: str) -> epath.Path:
    path = files.absolute(source)
    if path.is_file():
        return path
    if (path / WEIGHTS_FILE).is_file():
        return path / WEIGHTS_FILE
    if not _is_hub_name(source):
        raise UserError(
            f"The weights file {path / WEIGHTS_FILE if path.is_dir() else path} does not exist."
        )
    return _download(source, WEIGHTS_FILE)


def stated_normalization(source: str) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and deviation in the files that timm and transformers keep beside the weights."""
    folder = weights_file(source).parent if files.absolute(source).exists() else None
    for name, keys in (
        ("config.json", ("mean", "std")),
        ("preprocessor_config.json", ("image_mean", "image_std")),
    ):
        with contextlib.suppress(UserError, ValueError, KeyError):  # it is absent, or does not say
            stated = json.loads(
                files.read_text(folder / name if folder else _download(source, name))
            )
            mean, deviation = (tuple(stated.get("pretrained_cfg", stated)[key]) for key in keys)
            return mean, deviation
    return None


def _is_hub_name(source: str) -> bool:
    return not source.endswith(".safetensors") and bool(re.fullmatch(r"\w[\w.-]*/[\w.-]+", source))


def _download(repository: str, name: str) -> epath.Path:
    import huggingface_hub  # slow to import

    try:
        return epath.Path(huggingface_hub.hf_hub_download(repository, name))
    except Exception as error:  # the hub's client has many kinds
        if getattr(error, "errno", None) in (
            errno.EACCES,
            errno.EROFS,
            errno.ENOSPC,
            errno.ENOTDIR,
        ):
            raise UserError(
                f"Cannot keep the weights {repository}: {error}.\n"
                "Point HF_HOME at a folder that you can write to."
            ) from None
        raise UserError(
            f"Cannot get the weights {repository} from the Hugging Face hub "
            f"({type(error).__name__}): the name is wrong, or the hub is out of reach.\n"
            "Set --config.model.pretrained to another name, or to a local safetensors file."
        ) from None
