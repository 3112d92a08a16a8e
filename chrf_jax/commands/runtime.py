"""What the commands that compute need around them."""

import argparse
import contextlib
import logging
from collections.abc import Iterator

import jax

from chrf_jax.base.errors import UserError
from chrf_jax.inference import devices


def join_hosts(flags: argparse.Namespace) -> None:
    named = flags.coordinator, flags.num_hosts, flags.host_id
    if named.count(None) == 3 and not flags.multihost:
        return
    if named.count(None) in (1, 2):
        raise UserError("--coordinator, --num_hosts and --host_id go together.")
    if flags.coordinator and not 0 <= flags.host_id < flags.num_hosts:
        raise UserError(f"--host_id must be from 0 to {flags.num_hosts - 1}.")
    devices.join_hosts(*named)
    if not devices.is_first_host():
        logging.getLogger("chrf_jax").setLevel(logging.ERROR)


@contextlib.contextmanager
def computing() -> Iterator[None]:
    """Keeps compiled steps for the next start, and turns a full device into advice."""
    devices.keep_compilations()
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError, MemoryError) as error:
        if not isinstance(error, MemoryError) and "RESOURCE_EXHAUSTED" not in str(error):
            raise
        raise UserError(
            "Out of memory. In training, --config.train.remat=true gives the same result in less "
            "memory.\nBeyond that, use more devices, or lower --config.train.batch_size or "
            "--config.data.image_size."
        ) from None
