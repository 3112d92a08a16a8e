"""`chrf train`"""

import argparse
import itertools
import os
import shlex
from collections.abc import Iterator

from chrf_jax.cli import cluster, runtime, signals
from chrf_jax.inference import hosts
from chrf_jax.reporting import blocks, summary
from chrf_jax.training import job
from chrf_jax.training.plan import Plan
from chrf_jax.training.request import Request

MISTAKES_SPARED = 0.1, 0.5  # by `fast:best`, as shares of those that `fast` makes
TIMES_AS_LONG = 6
NEARLY_PERFECT = 98


def run(flags: argparse.Namespace) -> None:
    with cluster.joined(flags), runtime.computing():
        request = Request.of(flags.config, flags.overrides, flags.command_line)
        finished = job.train(request, flags.workdir, signals.stop_requests())
    if finished and hosts.is_first():
        shown = summary.of_results(finished.run.results, finished.settings.preset)
        commands = "\n         ".join(_next_commands(finished))
        shown += map(blocks.Text, _what_best_adds(finished))
        print(blocks.as_text([*shown, blocks.Text(f"Next:    {commands}")]), end="")


def _what_best_adds(plan: Plan) -> Iterator[str]:
    """benchmarks/README.md has the figures behind this."""
    top1 = list(plan.run.results["top1"].values())
    is_plain = plan.settings.preset == "fast" and plan.settings.model.backbone == "dinov2-small"
    if not is_plain or not top1 or round(top1[-1]) >= NEARLY_PERFECT:
        return
    low, high = (round(top1[-1] + share * (100 - top1[-1])) for share in MISTAKES_SPARED)
    kept = sorted(key for key in plan.request.chosen if key.startswith("data."))
    flags = [shlex.quote(f"--config.{key}={plan.request.values[key]}") for key in kept]
    yield (
        f"fast:best is likely to be right for {low} to {high}% at the finest level, if the classes "
        "have well-known names.\n"
        f"It downloads 1.9 GB, and takes about {TIMES_AS_LONG} times as long:\n"
        f"  chrf train --config=fast:best {' '.join(flags)}"
    )


def _next_commands(plan: Plan) -> Iterator[str]:
    """Each works when it is pasted, so `predict` gets one of the run's own photos."""
    run = _as_typed(str(plan.run.folder))
    if not plan.has_photos:
        yield f"chrf predict {run} PHOTOS"
        yield f"chrf review {run} PHOTOS --output=review"
        return
    records = plan.dataset.splits.get("test") or plan.dataset.splits["train"]
    photo = str(records[0].image)
    if os.path.isfile(photo):
        yield f"chrf predict {run} {_as_typed(photo)}"
    command, name = ("explain", "explained") if plan.held_out("test") else ("export", "export")
    outputs = (plan.run.folder / (name if n == 1 else f"{name}-{n}") for n in itertools.count(1))
    new_output = next(output for output in outputs if not output.exists())
    yield f"chrf {command} {run} --output={_as_typed(str(new_output))}"


def _as_typed(path: str) -> str:
    """From the working directory if it lies below that, and quoted for a shell."""
    relative = path.removeprefix(os.getcwd() + os.sep)
    return shlex.quote(path if relative.startswith("-") else relative)
