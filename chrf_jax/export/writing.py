"""Writes an export: the weights or an ONNX graph, their calibration, and a model card."""

import json
import logging
import math
import pathlib
import tempfile
from typing import Any

import jax
import safetensors.numpy
from etils import epath

from chrf_jax.evaluation import metrics, results, selective
from chrf_jax.evaluation.results import Results
from chrf_jax.evaluation.scored import ScoredPhotos
from chrf_jax.export import card
from chrf_jax.inference import evaluate, onnx_backend
from chrf_jax.inference.model import Model, in_jax
from chrf_jax.inference.restoring import architecture_checksum, exported_variables
from chrf_jax.runs import layout, private_paths
from chrf_jax.runs.config_file import ConfigFile, as_json
from chrf_jax.runs.run import Run
from chrf_jax.utils import files, own_code
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

Contents = dict[str, bytes]

COPIED_IF_THERE = (
    layout.CALIBRATION_FILE,
    layout.NOVELTY_FILE,
    layout.PROTOTYPES_FILE,
    layout.DUPLICATES_FILE,
    layout.SIGNATURES_FILE,
    layout.RESULTS_FILE,
    layout.CLASSES_FILE,
    layout.METRICS_FILE,
)
SAMPLE_PHOTOS = 64  # on which int8 sets its scales
USUAL_LOSS = 0.5  # to int8, in points of top-1


def export(model: Model, output: epath.Path, form: str, int8: bool, data: str | None) -> None:
    if form not in ("safetensors", "onnx"):
        raise UserError(f"format is '{form}', but must be safetensors or onnx.")
    if (int8 and form != "onnx") or (data and not int8):
        raise UserError("int8 goes with the format onnx, and data with int8.")
    run, step = model.run, in_jax(model).step
    names = layout.TAXONOMY_FILE, layout.SEEN_FILE, *filter(run.has, COPIED_IF_THERE)
    contents = {name: run.read(name) for name in names}
    contents |= _in_onnx(model, int8, data) if form == "onnx" else _in_safetensors(model)

    values = run.settings.values()
    if layout.RESULTS_FILE in contents:
        measures = json.loads(contents[layout.RESULTS_FILE])
        contents[layout.RESULTS_FILE] = as_json(private_paths.replaced(measures, values))
    config = _config_without_paths(run, step, contents)
    # The card has no checksum, so that its owner may add to it.
    contents[layout.CARD_FILE] = card.write(run, contents).encode()
    private_paths.remember(run.provenance["data_fingerprint"], values)
    # The config comes last, so that a half-written export does not open.
    files.write_folder(output, contents | {layout.CONFIG_FILE: config.as_bytes()})


def _config_without_paths(run: Run, step: int, contents: Contents) -> ConfigFile:
    values, asked = run.settings.values(), run.config.asked
    public = values | private_paths.stand_ins(values)
    provenance = {key: value for key, value in run.provenance.items() if key != "command"}
    provenance["exported_step"] = step
    provenance["exported_model"] = architecture_checksum(public, run.taxonomy)
    return ConfigFile(
        values=public,
        asked=asked | private_paths.stand_ins(asked),
        chosen=run.config.chosen,
        provenance=private_paths.replaced(provenance, values),
        checksums={name: files.checksum(content) for name, content in contents.items()},
    )


def _in_safetensors(model: Model) -> Contents:
    backend = in_jax(model)
    weights = jax.device_get(exported_variables(backend.variables, backend.method))
    contents = {layout.WEIGHTS_FILE: safetensors.numpy.save(weights)}
    for key, spec in backend.settings.own_code().items():
        contents[f"{key}.py"] = own_code.source(spec).encode()
    return contents


def _in_onnx(model: Model, int8: bool, data: str | None) -> Contents:
    onnx_backend.require("onnx", "onnxruntime")
    from chrf_jax.export.onnx.program import Program

    with tempfile.TemporaryDirectory() as scratch:
        if int8:
            return _in_int8(model, data, pathlib.Path(scratch))
        return _files_beside(Program(model).converted(pathlib.Path(scratch)))


def _in_int8(model: Model, data: str | None, scratch: pathlib.Path) -> Contents:
    """Its results are its own, on the photos that the run reports on."""
    from chrf_jax.export.onnx import int8, storing
    from chrf_jax.export.onnx.program import Program

    run, split = model.run, model.run.settings.train.report_split
    test = evaluate.read_test_set(model, data, split)
    training_photos = test.dataset.splits.get("train")
    if not training_photos or not test.records:
        raise UserError(
            f"int8 sets its scales on training photos, and is measured on {split} photos. "
            "Give both as --data."
        )
    sample = training_photos[:: math.ceil(len(training_photos) / SAMPLE_PHOTOS)]
    shown = (
        r._replace(box=look.shown)
        for r, look in zip(sample, model.backend.looks(sample), strict=True)
    )
    squares = list(map(model.backend.preparation.load, shown))
    program = Program(model)
    graph = int8.quantized(program.converted(scratch), squares, scratch)
    contents = _files_beside(storing.save(program.described(graph), scratch / "int8"))

    rule = selective.rule_for(run.calibration)
    quantized = Model(run, onnx_backend.OnnxBackend(run, contents))
    before, scored_before = evaluate.measure(model, test, rule)
    after, scored_after = evaluate.measure(quantized, test, rule)
    assert scored_before and scored_after
    after["int8"] = _points_lost(before, after) | _turned(scored_before, scored_after, model.levels)
    worst = max(after["int8"]["loss"].values())
    if worst > USUAL_LOSS:
        log.warning("int8 costs this model %.1f points. Consider an export without it.", worst)
    measured = results.as_files(after, scored_after, run.taxonomy, run.training_photos)
    return contents | {name: measured[name] for name in (layout.RESULTS_FILE, layout.CLASSES_FILE)}


def _points_lost(before: Results, after: Results) -> dict[str, Any]:
    return {"loss": {level: top1 - after["top1"][level] for level, top1 in before["top1"].items()}}


def _turned(before: ScoredPhotos, after: ScoredPhotos, levels: tuple[str, ...]) -> dict[str, Any]:
    """By level, how many photos have turned wrong, and how many right."""
    was_right = metrics.best_classes(before.main) == before.labels
    is_right = metrics.best_classes(after.main) == after.labels
    return {
        "turned_wrong": dict(zip(levels, (was_right & ~is_right).sum(0).tolist(), strict=True)),
        "turned_right": dict(zip(levels, (is_right & ~was_right).sum(0).tolist(), strict=True)),
    }


def _files_beside(file: pathlib.Path) -> Contents:
    return {each.name: each.read_bytes() for each in file.parent.iterdir()}
