"""Reads files of tensors. The NumPy interface of safetensors lacks bfloat16."""

import math

import ml_dtypes
import numpy as np
import safetensors
from etils import epath

from chrf_jax.utils import files
from chrf_jax.utils.errors import UserError

DTYPES = {
    "BF16": np.dtype(ml_dtypes.bfloat16),
    "BOOL": np.dtype(bool),
    **{f"F{bits}": np.dtype(f"<f{bits // 8}") for bits in (16, 32, 64)},
    **{f"I{bits}": np.dtype(f"<i{bits // 8}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": np.dtype(f"<u{bits // 8}") for bits in (8, 16, 32, 64)},
}


def read(file: epath.Path, content: bytes | None = None) -> dict[str, np.ndarray]:
    """Reads the tensors by name. `content` is the file's bytes, if they are read already.

    A local file is mapped, so that a tensor takes no memory until it is used.
    """
    try:
        if content is None and not files.is_remote(str(file)):
            return _mapped(file)
        return {
            name: np.frombuffer(tensor["data"], DTYPES[tensor["dtype"]]).reshape(tensor["shape"])
            for name, tensor in safetensors.deserialize(content or file.read_bytes())
        }
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"Cannot read {file} as a safetensors file: {error}") from None


def _mapped(file: epath.Path) -> dict[str, np.ndarray]:
    """The format has the tensors end to end, at the end of the file."""
    with safetensors.safe_open(str(file), "numpy") as opened:  # which checks the header
        slices = {name: opened.get_slice(name) for name in opened.offset_keys()}
        kinds = {
            name: (DTYPES[each.get_dtype()], each.get_shape()) for name, each in slices.items()
        }
    content = np.asarray(np.memmap(file, np.uint8, "r"))
    tensors, end = {}, len(content)
    for name, (dtype, shape) in reversed(kinds.items()):
        start = end - dtype.itemsize * math.prod(shape)
        tensors[name] = content[start:end].view(dtype).reshape(shape)
        end = start
    return tensors


def read_pickled(file: epath.Path) -> dict[str, np.ndarray]:
    """Reads PyTorch's own format, without running any code that it holds."""
    try:
        import torch
    except ImportError:
        raise UserError(
            f"{file} is in PyTorch's own format. To read it once, run: pip install torch"
        ) from None
    with file.open("rb") as opened:
        state = torch.load(opened, map_location="cpu", weights_only=True)
    return {name: value.float().numpy() for name, value in state.items()}
