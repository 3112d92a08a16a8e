"""`chrf predict`"""

import argparse
import json
import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from PIL import Image

from chrf_jax.base import files, tables
from chrf_jax.base.errors import UserError
from chrf_jax.commands import runtime
from chrf_jax.data import given, images
from chrf_jax.inference import devices
from chrf_jax.model import BATCH_SIZE, Model
from chrf_jax.runs.folder import Run

log = logging.getLogger(__name__)

Answer = dict[str, Any]
UNCERTAIN = "uncertain"


def run(flags: argparse.Namespace) -> int:
    """An unreadable photo is named and fails the command, but the others are still answered."""
    taxonomy = Run.open(flags.run).taxonomy
    paths = [path for named in flags.photos for path in given.paths(named)]
    unreadable: list[str] = []
    with runtime.computing():
        model = Model(flags.run)
        options = {key: getattr(flags, key) for key in ("top_k", "decode", "min_confidence")}
        model.predict([], **options)  # a wrong option fails before any output
        answers = _answers(model, paths, options, unreadable)
        if flags.format == "jsonl":
            lines: Iterable[str] = (json.dumps(answer) + "\n" for answer in answers)
        elif flags.format == "csv":
            lines = (tables.as_csv([row]) for row in _csv_rows(answers, model.levels))
        else:
            longest = [f"{max(names, key=len)} 100.0%" for names in taxonomy.names]
            widest_row = [max(paths, key=len), *longest]
            lines = tables.markdown_lines(_table_rows(answers, model.levels), [widest_row])
        for line in lines:
            print(line, end="", flush=True)
    return int(bool(unreadable))


def _answers(
    model: Model, paths: Sequence[str], options: dict[str, Any], unreadable: list[str]
) -> Iterator[Answer]:
    def decoded(chunk: Sequence[str], readable: list[str]) -> Iterator[Image.Image]:
        for path in chunk:
            try:
                image = images.decode(files.absolute(path), model._decoding)
            except UserError as error:
                log.error("chrf: %s", error)
                unreadable.append(path)
            else:
                readable.append(path)
                yield image

    size = devices.round_up(BATCH_SIZE)
    for start in range(0, len(paths), size):
        readable: list[str] = []
        answers = model.predict(decoded(paths[start : start + size], readable), **options)
        yield from (answer | {"path": path} for answer, path in zip(answers, readable, strict=True))


def _ranks(answer: Answer) -> Iterator[list[dict[str, Any] | None]]:
    """Each level's first name, then each level's second; a small level runs out sooner."""
    levels = answer["levels"].values()
    for rank in range(max(1, *map(len, levels))):
        yield [names[rank] if rank < len(names) else None for names in levels]


def _csv_rows(answers: Iterable[Answer], levels: Sequence[str]) -> Iterator[list[object]]:
    yield ["path", "rank", *(f"{level}{end}" for level in levels for end in ("", "_probability"))]
    for answer in answers:
        for rank, guesses in enumerate(_ranks(answer), 1):
            pairs = [(g["name"], f"{g['probability']:.6f}") if g else ("", "") for g in guesses]
            yield [answer["path"], rank, *(cell for pair in pairs for cell in pair)]


def _table_rows(answers: Iterable[Answer], levels: Sequence[str]) -> Iterator[list[str]]:
    yield ["photo", *levels]
    for answer in answers:
        for rank, guesses in enumerate(_ranks(answer)):
            absent = "" if rank else UNCERTAIN
            cells = [f"{g['name']} {g['probability']:.1%}" if g else absent for g in guesses]
            yield ["" if rank else answer["path"], *cells]
