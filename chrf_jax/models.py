"""The networks' modules by their names in format version 1. A stored fusion may import them."""

import importlib
import pkgutil
import sys

from chrf_jax import backbones, methods
from chrf_jax.layers import basic, batch_norm, colour, convolution

_MOVED = {
    "layers": basic,
    "batch_norm": batch_norm,
    "colour": colour,
    "convolution": convolution,
    "backbones": backbones,
}
for _package in methods, backbones:
    for _found in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        _name = _found.name.removeprefix("chrf_jax.").removeprefix("methods.")
        _MOVED[_name] = importlib.import_module(_found.name)
globals().update(_MOVED)
sys.modules.update({f"{__name__}.{name}": module for name, module in _MOVED.items()})
