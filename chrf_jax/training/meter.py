"""The steps' metrics, which stay on the device until they are logged."""

import math
import time
from collections.abc import Sequence

import jax

from chrf_jax.base.errors import UserError


class Meter:
    def __init__(self, levels: Sequence[str]) -> None:
        self._levels = levels
        self._unchecked: dict[int, dict[str, jax.Array]] = {}
        self._latest: dict[str, jax.Array] = {}
        self.restart()

    def restart(self) -> None:
        self._since, self._images = time.monotonic(), 0

    def add(self, step: int, metrics: dict[str, jax.Array], images: int) -> None:
        """Waits for the step before, so that the host stays one step ahead and no more."""
        jax.block_until_ready(self._latest)
        self._unchecked[step] = self._latest = metrics
        self._images += images

    def check(self) -> None:
        """Stops the run if any step since the last check was not finite."""
        watched = {step: (m["loss"], m["gradient_norm"]) for step, m in self._unchecked.items()}
        self._unchecked = {}
        for step, values in jax.device_get(watched).items():
            if not all(map(math.isfinite, values)):
                raise UserError(
                    f"The loss or its gradient is not finite at step {step}; no checkpoint holds "
                    "that state.\nTry a lower --config.train.rate, or a warm-up."
                )

    def read(self) -> dict[str, float]:
        """The latest step's metrics with their levels' names, and the speed since last read."""
        self.check()
        row = {"images_per_second": self._images / (time.monotonic() - self._since)}
        self.restart()
        for name, value in jax.device_get(self._latest).items():
            term, _, level = name.partition("/")
            of_a_level = level.isdigit() and int(level) < len(self._levels)
            row[f"{term}/{self._levels[int(level)]}" if of_a_level else name] = float(value)
        return row
