"""`chrf audit`"""

import argparse

from chrf_jax.cli import runtime
from chrf_jax.reporting import blocks
from chrf_jax.tools.review.audit import audit


def run(flags: argparse.Namespace) -> None:
    with runtime.computing():
        summary = audit(flags.run, flags.output, flags.data, flags.suspects)
    print(blocks.as_text(summary), end="")
