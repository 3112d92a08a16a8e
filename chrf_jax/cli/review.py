"""`chrf review`"""

import argparse

from chrf_jax.cli import runtime
from chrf_jax.reporting import blocks
from chrf_jax.tools.review.new_photos import Request
from chrf_jax.tools.review.review import review


def run(flags: argparse.Namespace) -> None:
    request = Request(flags.photos, flags.image_column, flags.group_column, flags.group_gap)
    with runtime.computing():
        summary = review(flags.run, request, flags.output, flags.data, flags.accuracy)
    print(blocks.as_text(summary), end="")
