"""`chrf export`"""

import argparse
import logging

from chrf_jax.base import files
from chrf_jax.commands import runtime
from chrf_jax.inference import trained
from chrf_jax.runs.folder import Run

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    source, output = Run.open(flags.run), files.empty_output(flags.output)
    with runtime.computing():
        trained.export(source, output)
    log.info("Wrote %s, which predict, eval and explain take in place of the run.", output)
