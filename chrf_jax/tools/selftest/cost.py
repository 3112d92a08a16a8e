"""What a run will cost: its real steps are timed on random weights, and multiplied out."""

import contextlib
import dataclasses
import functools
import math
import shutil
import time
from typing import Any

import jax
import numpy as np

from chrf_jax.data import drawn, splits
from chrf_jax.data.benchmarks import BENCHMARKS
from chrf_jax.data.dataset import Dataset, Record
from chrf_jax.data.pipeline import Loader, preparation
from chrf_jax.inference import devices, host_faults, hosts
from chrf_jax.inference.jax_backend import evaluation_batch_size
from chrf_jax.inference.trunk_cache import STORED, TrunkCache
from chrf_jax.layers.sharding import replicated
from chrf_jax.methods import registry
from chrf_jax.methods.chrf import closed_form as chrf
from chrf_jax.methods.method import Method, Variables, shapes
from chrf_jax.settings.parts import Phase
from chrf_jax.settings.run import Settings
from chrf_jax.tools.selftest import synthetic, timing
from chrf_jax.tools.selftest.lines import Check, Figure, Finding, Inapplicable
from chrf_jax.training import closed_form, memory, preflight, recipe
from chrf_jax.training.request import Request
from chrf_jax.utils import files
from chrf_jax.utils.errors import some
from chrf_jax.utils.taxonomy import Taxonomy

TRUNK_BATCH = 64
TOO_LARGE = (
    "It does not fit, so it was not run. Try --config.train.remat=true, more devices, or a lower "
    "--config.train.batch_size or --config.data.image_size."
)


class Cost:
    """Each check enters its part of the run in `parts`, which the last one adds up."""

    def __init__(self, request: Request) -> None:
        preflight.check_settings(request, jax.device_count())
        self.request = request
        self.data = request.data
        self.dataset: Dataset | None = None
        self.parts: dict[str, float] = {}  # seconds
        self.input_seconds = 0.0  # a photo
        self.features: np.ndarray | None = None  # a cached trunk's, for some photos
        taxonomy, sizes = self._supposed_data()
        settings = recipe.resolve(request, taxonomy.ancestors, sizes["train"], sizes["val"])
        self._adopt(settings, taxonomy, sizes)

    def checks(self) -> dict[str, Check]:
        """Gives the checks by name. The data changes how many steps there are, but not these."""
        found: dict[str, Check] = {"input": self.check_input}
        if self.settings.train.caches_trunk:
            found["trunk"] = self.check_trunk
        if self.settings.train.fit == "ridge":
            found["fit"] = self.check_fit
        else:
            for number in range(1, len(self.settings.phases) + 1):
                found[f"phase{number}"] = functools.partial(self.check_phase, number)
        return found | {"evaluation": self.check_evaluation, "hours": self.check_hours}

    def check_input(self) -> Finding:
        if not self.data.root:
            raise Inapplicable("Give --config.data.root to time the reading of your photos.")
        start = time.perf_counter()
        with host_faults.failing_together():
            found = splits.found_for_training(dataclasses.replace(self.data, download=False))
            checked = preflight.check_data(self.request, found)
        opening = time.perf_counter() - start
        self.dataset = dataset = checked.dataset
        splits.log_remarks(found, dataset, checked.settings.data)
        sizes = {split: len(records) for split, records in dataset.splits.items()}
        self._adopt(checked.settings, dataset.taxonomy, sizes)
        images = self.settings.images
        self._time_input(dataset.splits["train"], preparation(images, train=True))
        self.parts["input"] = opening
        figures = {"opening_s": opening, "photos_per_s": 1 / self.input_seconds}
        return Finding(_plain(figures), f"With {images.decoding_threads} threads on each host.")

    def check_trunk(self) -> Finding:
        """Times the trunk, which the hosts run over all photos to keep the output on disk."""
        images = self.settings.images
        total = sum(self.sizes.values())
        photos = self._some_photos()
        with contextlib.ExitStack() as stack:
            with host_faults.failing_together():
                folder = stack.enter_context(synthetic.temporary_cache())
                prepared = preparation(images, train=False)
                cache = TrunkCache(self.method, prepared, self._variables(), folder)
                fill = functools.partial(
                    cache.fill, threads=images.decoding_threads, stop=lambda: False
                )
                compiling = timing.seconds(lambda: fill(photos[:1]))
                each = timing.seconds(lambda: fill(photos[1:])) / len(photos[1:])
            self._time_input(photos, cache)
            self.features = np.stack([cache.load(photo) for photo in photos])
        self.parts["trunk"] = compiling + total * each
        free = shutil.disk_usage(files.cache_folder()).free
        disk = Figure(total * self.features[0].size * STORED.itemsize / 1e9, free / 1e9)
        figures = _plain({"compile_s": compiling, "photos_per_s": 1 / each}) | {"disk_gb": disk}
        return Finding(figures, "Point CHRF_CACHE at a larger disk." if disk.fails else "")

    def check_fit(self) -> Finding:
        """Times the closed form: clusters, each photo's regions, and a ridge regression a level."""
        method = self.method.clone(after_trunk=True)
        photos = self.sizes["train"]
        if self.settings.phases[-1].with_validation:
            photos += self.sizes["val"]
        variables = self._variables()
        rng = np.random.default_rng(0)
        sample = self._inputs(min(photos, closed_form.SAMPLE_PHOTOS))
        batch = self._inputs(closed_form.BATCH)
        clusters = timing.seconds(lambda: chrf.with_statistics(method, variables, sample, rng))
        embed = jax.jit(functools.partial(chrf.classifier_inputs, method))
        variables = jax.device_put(variables, jax.local_devices()[0])
        widths = [level.shape[1] for level in embed(variables, batch)]  # type: ignore[union-attr]
        regions = timing.seconds_a_call(lambda: jax.device_get(embed(variables, batch)))
        figures = {
            "clusters_s": clusters,
            "regions_s": photos * self._with_input(regions / closed_form.BATCH),
            "ridge_s": sum(
                timing.ridge_seconds(photos, width, classes, self.settings.train.ridge_penalty)
                for width, classes in zip(widths, method.class_counts, strict=True)
            ),
        }
        self.parts["fit"] = sum(figures.values())
        return Finding(_plain(figures))

    def check_phase(self, number: int) -> Finding:
        """Times a phase's training step, if its memory suffices."""
        phase = self.settings.phases[number - 1]
        size = phase.batch_size
        ours = self._steps(phase)
        batch = self._inputs(size), self._labels(size)
        state_shapes = ours.first_state(shapes(self.method))
        step, figures = timing.compiled(ours.train_step, state_shapes, *batch, jax.random.key(0))
        remark = f"{phase.total_steps:,} steps of {size} photos in {self.method.dtype}."
        if _does_not_fit(figures):
            return Finding(figures, f"{remark} {TOO_LARGE}")
        whole = replicated(ours.mesh)
        share = jax.tree.map(_share, batch)
        state = synthetic.placed(ours.first_state(self._variables()), whole)
        key = jax.jit(jax.random.key, out_shardings=whole)(0)

        def take_step() -> Any:
            nonlocal state
            state, metrics = step(state, *devices.shard(share, ours.mesh), key)
            return metrics

        seconds = timing.seconds_a_call(take_step)
        steps = phase.total_steps * size * self._with_input(seconds / size)
        self.parts[f"phase{number}"] = figures["compile_s"].value + steps
        if self.input_seconds * size > seconds:
            remark += " The input is slower than the step: try more --config.data.threads."
        figures |= _plain({"step_s": seconds, "photos_per_s": size / seconds})
        return Finding(figures | _plain({"peak_gb": memory.peak() / 1e9}), remark)

    def check_evaluation(self) -> Finding:
        ours = self._steps(self.settings.phases[-1])
        photos = self._evaluated_photos()
        size = evaluation_batch_size(self.settings)
        inputs = self._inputs(size)
        step, figures = timing.compiled(ours.predict_step, shapes(self.method), inputs)
        if _does_not_fit(figures):
            return Finding(figures, TOO_LARGE)
        variables = synthetic.placed(self._variables(), replicated(ours.mesh))
        each = timing.seconds_a_call(
            lambda: jax.device_get(step(variables, devices.shard(_share(inputs), ours.mesh)))
        )
        answering = photos * self._with_input(each / size)
        self.parts["evaluation"] = figures["compile_s"].value + answering
        figures |= _plain({"photos_per_s": size / each})
        return Finding(figures, f"{photos:,} answers in all, with validation.")

    def check_hours(self) -> Finding:
        lacking = [name for name in self.checks() if name not in {*self.parts, "input", "hours"}]
        if lacking:
            raise Inapplicable(f"They cannot be told without {some(lacking)}.")
        total = sum(self.parts.values())
        counts = ", ".join(f"{count:,} {split}" for split, count in self.sizes.items() if count)
        classes = len(self.taxonomy.paths)
        remark = f"About {_duration(total)} for {counts} photos of {classes:,} classes"
        if not self.dataset:
            remark += ". No data was read: these are supposed, and so is an input that keeps up"
        hours = {"total": total} | self.parts
        return Finding(_plain({name: value / 3600 for name, value in hours.items()}), f"{remark}.")

    def _supposed_data(self) -> tuple[Taxonomy, dict[str, int]]:
        """A benchmark is as published. Data of one's own is like CUB until it has been read."""
        name = self.data.name if self.data.name in BENCHMARKS else "cub"
        taxonomy = Taxonomy.read("cub_4level" if name == "cub" else name)
        sizes = dict(BENCHMARKS[name].sizes)
        if self.data.name == "drawn":
            taxonomy = drawn.TAXONOMY
            sizes = {split: n * len(taxonomy.paths) for split, n in drawn.PHOTOS_A_CLASS.items()}
        if self.data.taxonomy and not self.data.root:
            taxonomy = Taxonomy.read(self.data.taxonomy)
        if "val" not in sizes:
            share = self.request.values["data.validation_share"]
            if share is None and self.data.name in BENCHMARKS:
                share = 0
            elif share is None:
                share = recipe.validation_share(sizes["train"])
            sizes["val"] = round(share * sizes["train"])
            sizes["train"] -= sizes["val"]
        return taxonomy, sizes

    def _adopt(self, settings: Settings, taxonomy: Taxonomy, sizes: dict[str, int]) -> None:
        self.settings = settings
        self.taxonomy = taxonomy
        self.sizes = {"train": 0, "val": 0} | sizes
        self.method: Method = registry.build(
            settings.model, taxonomy.ancestors, settings.train.remat
        )

    def _evaluated_photos(self) -> int:
        """Counts as a run goes: the rounds of validation, one to calibrate, and the report."""
        train = self.settings.train
        reported = self.sizes[train.report_split]
        if train.fit == "ridge":
            return reported
        period = (train.validate_every_epochs or math.inf) * self.sizes["train"]
        phases = [phase for phase in self.settings.phases if not phase.with_validation]
        rounds = sum(int(phase.total_steps * phase.batch_size / period) for phase in phases)
        return (rounds + 1) * self.sizes["val"] + reported

    def _steps(self, phase: Phase) -> synthetic.Steps:
        train = self.settings.train
        images = self.settings.images
        method = self.method.clone(freeze_trunk=phase.freeze_trunk, after_trunk=train.caches_trunk)
        return synthetic.Steps(method, phase, train, (images.brightness, images.saturation))

    def _variables(self) -> Variables:
        memory.check(self.method)
        return synthetic.random_variables(self.method)

    def _some_photos(self) -> list[Record]:
        """Gives one to compile with, then a batch for each thread that feeds an accelerator."""
        images = self.settings.images
        count = 1 + TRUNK_BATCH * (1 if jax.default_backend() == "cpu" else images.decoding_threads)
        if not self.dataset:
            made = (synthetic.pictures(1, images.image_size, seed) for seed in range(count))
            return [synthetic.as_photos(picture)[0] for picture in made]
        distinct = list({record.digest: record for record in self.dataset.records()}.values())
        return distinct[:: max(len(distinct) // count, 1)][:count]

    def _inputs(self, count: int) -> np.ndarray:
        if not self.settings.train.caches_trunk:
            size = self.settings.images.image_size
            return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)
        if self.features is None:
            raise Inapplicable("It needs the trunk's output.")
        return self.features[np.arange(count) % len(self.features)]

    def _labels(self, count: int) -> np.ndarray:
        paths = np.array(self.taxonomy.ancestors, np.int32).T
        return paths[np.arange(count) % len(paths)]

    def _time_input(self, records: list[Record], loader: Loader) -> None:
        size = devices.round_up(self.settings.phases[0].batch_size)
        threads = self.settings.images.decoding_threads
        self.input_seconds = timing.input_seconds(records, loader, size, threads)

    def _with_input(self, seconds: float) -> float:
        """Adds a photo's input time. An accelerator works while the host reads; a CPU does both."""
        both = seconds, self.input_seconds
        return sum(both) if jax.default_backend() == "cpu" else max(both)


def _does_not_fit(figures: dict[str, Figure]) -> bool:
    return hosts.on_any([any(figure.fails for figure in figures.values())])[0]


def _share(batch: np.ndarray) -> np.ndarray:
    return np.split(batch, jax.process_count())[jax.process_index()]


def _plain(values: dict[str, float]) -> dict[str, Figure]:
    return {name: Figure(value) for name, value in values.items()}


def _duration(seconds: float) -> str:
    for unit, length in ("days", 86400), ("hours", 3600), ("minutes", 60):
        if seconds >= 2 * length:
            return f"{seconds / length:,.1f} {unit}"
    return f"{seconds:.0f} seconds"
