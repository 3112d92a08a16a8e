"""metrics.jsonl and the TensorBoard events, which the first host writes."""

import contextlib
import json
import logging
import tempfile
import time
from collections import deque
from collections.abc import Iterable
from concurrent.futures import Future, ThreadPoolExecutor

from etils import epath
from tensorboardX import SummaryWriter, summary

from chrf_jax.runs.layout import METRICS_FILE
from chrf_jax.runs.run import Run
from chrf_jax.settings.keys import Values
from chrf_jax.utils import files, privacy
from chrf_jax.utils.errors import UserError

log = logging.getLogger(__name__)

FLUSH_SECONDS = 10


class MetricsLog:
    """A bucket cannot append, so the file is replaced whole, every few seconds.

    One thread does all the writing, in order, so that the devices need not wait for it.
    """

    def __init__(self, run_folder: epath.Path, resumed_step: int) -> None:
        self._file = run_folder / METRICS_FILE
        rows = Run(run_folder).metrics()
        # Steps after the checkpoint will be taken again.
        self._lines = [json.dumps(row) + "\n" for row in rows if row["step"] <= resumed_step]
        self._events = run_folder / "tensorboard"
        self._staging = tempfile.TemporaryDirectory() if files.is_remote(run_folder) else None
        local = self._staging.name if self._staging else str(self._events)
        self._writer = SummaryWriter(local, purge_step=resumed_step + 1)
        self._thread = ThreadPoolExecutor(1, "metrics")
        self._pending: deque[Future] = deque()
        self._flush()

    def write(self, step: int, values: dict[str, float]) -> None:
        """Returns at once. Values for the step that was written last join its line."""
        self._pending.append(self._thread.submit(self._write, step, values))
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def write_settings(self, settings: Values, score_names: Iterable[str]) -> None:
        """Fills TensorBoard's HParams tab, which sets them beside those scores."""
        # The events are often uploaded, so they name none of the user's folders.
        shown = {
            key: value if isinstance(value, int | float) else privacy.masked_in(str(value))
            for key, value in settings.items()
            if value is not None
        }
        experiment, start, _ = summary.hparams(shown, dict.fromkeys(score_names))
        for each in experiment, start:
            self._pending.append(self._thread.submit(self._writer.file_writer.add_summary, each))

    def flush(self) -> None:
        """Returns once every line is stored, or raises what kept one from it."""
        self._pending.append(self._thread.submit(self._flush))
        while self._pending:
            self._pending.popleft().result()

    def close(self) -> None:
        with self._staging or contextlib.nullcontext(), self._thread:
            self._pending.append(self._thread.submit(self._writer.close))
            self.flush()

    def _write(self, step: int, values: dict[str, float]) -> None:
        row = {"step": step}
        if self._lines and json.loads(self._lines[-1])["step"] == step:
            row = json.loads(self._lines.pop())
        self._lines.append(json.dumps(row | values) + "\n")
        for name, value in values.items():
            self._writer.add_scalar(name, value, step)
        if time.monotonic() > self._flushed + FLUSH_SECONDS:
            try:
                self._flush()
            except UserError as error:  # the fault may pass before the next checkpoint
                log.warning("%s Training goes on.", error)

    def _flush(self) -> None:
        try:
            files.write_text(self._file, "".join(self._lines))
            self._writer.flush()
            if self._staging:
                for events in epath.Path(self._staging.name).iterdir():
                    files.write_bytes(self._events / events.name, events.read_bytes())
        finally:
            self._flushed = time.monotonic()  # from the end, or slow uploads would pile up
