"""A user's class, named as FILE.py:CLASS."""

import functools
import hashlib
import re
import sys
import traceback
import types
from typing import Any

from chrf_jax.base import files
from chrf_jax.base.errors import UserError


def is_own(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r".+\.py:\w+", value))


def file_of(spec: str) -> str:
    return spec.rpartition(":")[0]


def class_of(spec: str) -> str:
    return spec.rpartition(":")[2]


def source(spec: str) -> str:
    return files.read_text(files.absolute(file_of(spec)))


def load(key: str, spec: str, base: type = object) -> Any:
    """Executes the file, and gives the class. key: the setting that names it."""
    file, name = file_of(spec), class_of(spec)
    found = getattr(_module(file, source(spec)), name, None)
    if found is None:
        raise UserError(f"{key} names {name}, which {file} does not define.")
    if base is not object and not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key} names {name}, which is no subclass of chrf_jax.nn.{base.__name__}.")
    return found


@functools.cache
def _module(file: str, text: str) -> types.ModuleType:
    # Its name follows its text, so a class's name tells caches which version it is.
    module = types.ModuleType(f"own_{hashlib.sha256(text.encode()).hexdigest()[:16]}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # where dataclasses look for annotations
    try:
        exec(compile(text, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:  # anything can happen in a user's file
        raise UserError(cannot_load(file, error)) from error
    return module


def cannot_load(file: str, error: Exception) -> str:
    lines = [f.lineno for f in traceback.extract_tb(error.__traceback__) if f.filename == file]
    place = f"{file}, line {lines[-1]}" if lines else file
    cause = " ".join(str(error).replace("\\n", " ").split())
    return f"Cannot load {place}: {type(error).__name__}: {cause}"
