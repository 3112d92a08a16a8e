"""`chrf export`"""

import argparse
import logging

import chrf_jax

log = logging.getLogger(__name__)


def run(flags: argparse.Namespace) -> None:
    chrf_jax.load(flags.run).export(flags.output)
    log.info("Wrote %s, which predict, eval and explain take in place of the run.", flags.output)
