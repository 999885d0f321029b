"""Writes a run's checkpoints and metrics into its folder while it trains."""

from contextlib import ExitStack, closing
from functools import partial

from rlctl.reports.tracking import Tracking
from rlctl.storage import checkpoint
from rlctl.storage.checkpoint import Checkpoint
from rlctl.storage.folder import Notify, RunFolder
from rlctl.storage.metrics import MetricsLog, Row
from rlctl.training.settings import Settings

# The gap between saves doubles from the first to the longest, so an early kill loses little.
FIRST_SAVE_SECONDS, SECONDS_BETWEEN_SAVES = 5, 60


class RunFiles:
    def __init__(
        self, folder: RunFolder, settings: Settings, first: Checkpoint, rows: int, notify: Notify
    ) -> None:
        """Saves the `first` checkpoint, and keeps that many `rows` of the folder's metrics."""
        self.folder, self.settings = folder, settings
        best = folder.read_best()
        self.best_score = best.score if best else None
        self.saved_step, self.saved_at = first.step, first.training.seconds.total
        # A checkpoint comes first, so that any folder which holds a run can be resumed.
        folder.save(first, settings.checkpoint.keep)
        folder.write_config(first.config)
        folder.finished_file.unlink(missing_ok=True)
        with ExitStack() as stack:
            self.metrics = stack.enter_context(closing(MetricsLog(folder.metrics, rows)))
            self.logs: list[MetricsLog | Tracking] = [self.metrics]
            for kind in settings.trackers:
                opener = partial(kind, folder.path.resolve(), first.config, first.step)
                tracking = Tracking(kind.package, opener, notify)
                self.logs.append(stack.enter_context(closing(tracking)))
            self.close = stack.pop_all().close

    def log(self, row: Row) -> None:
        for each in self.logs:
            each.write(row)

    def is_best(self, score: float | None) -> bool:
        """Whether an evaluation's score is the best so far. The later one wins a tie."""
        return score is not None and (self.best_score is None or score >= self.best_score)

    def save_is_due(self, step: int, seconds: float) -> bool:
        if every := self.settings.checkpoint.every:
            return step // every > self.saved_step // every
        gap = min(SECONDS_BETWEEN_SAVES, max(FIRST_SAVE_SECONDS, self.saved_at))
        return seconds - self.saved_at >= gap

    def save(self, state: Checkpoint) -> None:
        self.metrics.sync()  # no checkpoint may be ahead of the metrics
        self.folder.save(state, self.settings.checkpoint.keep)
        self.saved_step, self.saved_at = state.step, state.training.seconds.total

    def save_best(self, state: Checkpoint) -> None:
        self.metrics.sync()
        checkpoint.write(self.folder.best, state)
        self.best_score = state.score
