"""Hashes of the code and the weights that made a run, by which a stale result is noticed."""

import ast
import functools
import pathlib
from typing import Any

from chrf_jax import backbones
from chrf_jax.backbones import hub
from chrf_jax.runs import migration
from chrf_jax.runs.run import Run
from chrf_jax.settings.run import Settings
from chrf_jax.utils import files, own_code

PACKAGE = pathlib.Path(__file__).parents[1]
# The networks, and what trains them. The data has a fingerprint of its own.
DECIDING = (
    *("backbones/*.py", "layers/*.py", "methods/**/*.py"),
    *(f"training/{name}.py" for name in ("optimizer", "ridge", "closed_form", "step", "visits")),
    *(f"training/{name}.py" for name in ("folds", "mixing", "voting", "subjects")),
    *("inference/closer_look.py", "evaluation/presence.py"),
)


def of_source(settings: Settings) -> str:
    """Of our code and the user's."""
    theirs = [_of_code(own_code.source(spec)) for _, spec in sorted(settings.own_code().items())]
    return files.checksum(repr([_of_package(), theirs]).encode())[:16]


def of_weights(settings: Settings) -> str:
    """Of pretrained weights in a file, which can be replaced under its name. Else it is empty."""
    sources = filter(None, backbones.parts(settings.model.pretrained))
    local = [source for source in sources if files.absolute(source).exists()]
    return "+".join(files.checksum(hub.weights_file(each).read_bytes())[:16] for each in local)


def edited_files(run: Run, settings: Settings) -> dict[str, str]:
    """The user's files that have changed since the run began, by the setting that names each."""
    edited = {}
    for key, spec in settings.own_code().items():
        if not run.is_sound(f"{key}.py"):
            continue
        copy = migration.own_code(files.read_text(run.folder / f"{key}.py"), run.provenance)
        if _of_code(copy) != _of_code(own_code.source(spec)):
            edited[f"model.{key}"] = own_code.file_of(spec)
    then = run.provenance.get("weights_fingerprint")
    if then and of_weights(settings) not in ("", then):
        edited["model.pretrained"] = settings.model.pretrained
    return edited


@functools.cache
def _of_package() -> list[str]:
    sources = sorted(file for pattern in DECIDING for file in PACKAGE.glob(pattern))
    return [_of_code(file.read_bytes()) for file in sources]


def _of_code(source: str | bytes) -> str:
    return files.checksum(repr(_meaning(ast.parse(source))).encode())


def _meaning(node: Any) -> Any:
    """A syntax tree as plain lists, alike in each Python, without what cannot change a network."""
    if isinstance(node, list):
        return [_meaning(each) for each in node if not _is_beside_the_network(each)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, _meaning(value)) for name, value in ast.iter_fields(node)]
    return [type(node).__name__, *(field for field in fields if field[1] not in (None, []))]


def _is_beside_the_network(node: Any) -> bool:
    """A docstring, or a config in the same file, whose settings are compared one by one."""
    is_docstring = isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
    return is_docstring or (isinstance(node, ast.FunctionDef) and node.name == "get_config")
