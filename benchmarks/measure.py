"""Turn runs into figures: steady-state rates, and the times of whole commands."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks import launch
from benchmarks.process import MeasurementError, Row, Trace, watch
from benchmarks.work import ENDLESS, Work

WARM_UP_ITERATIONS = 2
GIVE_UP_SECONDS = 300


@dataclass(frozen=True)
class Figure:
    value: float
    unit: str  # "s", or something per second
    megabytes: float
    env_share: float | None = None  # of the time, where the trainer reports it
    final_metrics: Row = field(default_factory=dict)  # without the wall-clock ones

    @property
    def speed(self) -> float:
        return 1 / self.value if self.unit == "s" else self.value


Measurement = Callable[[float], Figure]
"""Takes the seconds to spend in the steady state."""


def rlctl(work: Work, *overrides: str, clock: str = "seconds") -> Measurement:
    """rlctl's steps per second of `clock`, a cumulative key of its metrics."""

    def measure(seconds: float) -> Figure:
        until = _enough(work, seconds)
        trace = launch.train_rlctl(work, launch.new_folder(), until, "eval.every=0", *overrides)
        return _steady_rate(trace, clock)

    return measure


def runner(name: str, work: Work) -> Measurement:
    """The steps per second of one of benchmarks/runners/."""
    return lambda seconds: _steady_rate(
        launch.run_runner(name, work, launch.new_folder(), _enough(work, seconds)), "seconds"
    )


def fastest(*measurements: Measurement) -> Measurement:
    return lambda seconds: max((each(seconds) for each in measurements), key=lambda f: f.speed)


def command(*arguments: str) -> Measurement:
    """The median of three times of a Python command. `{folder}` stands for a new path."""

    def once() -> Trace:
        folder = launch.new_folder()
        return watch([each.format(folder=folder) for each in arguments], folder, None, _overdue)

    def measure(seconds: float) -> Figure:
        traces = [once() for _ in range(3)]
        median = statistics.median(trace.seconds for trace in traces)
        return Figure(median, "s", max(trace.megabytes for trace in traces))

    return measure


def _overdue(trace: Trace) -> bool:
    if trace.seconds > GIVE_UP_SECONDS:
        raise MeasurementError(f"not done after {GIVE_UP_SECONDS} s")
    return False


def _enough(work: Work, seconds: float) -> launch.Until:
    """Work with a step budget runs to its end; endless work, for `seconds` after warming up."""

    def until(trace: Trace) -> bool:
        if _overdue(trace) or work.steps != ENDLESS or len(trace.rows) <= WARM_UP_ITERATIONS:
            return False
        return _steady_gain(trace, "seconds") >= seconds

    return until


def _steady_gain(trace: Trace, key: str) -> float:
    return float(trace.rows[-1][key] - trace.rows[WARM_UP_ITERATIONS - 1][key])


def _steady_rate(trace: Trace, clock: str) -> Figure:
    if len(trace.rows) <= WARM_UP_ITERATIONS:
        raise MeasurementError(f"the run ended after {len(trace.rows)} iterations")
    last = trace.rows[-1]
    env_share = None
    if "env_seconds" in last:
        env_share = _steady_gain(trace, "env_seconds") / _steady_gain(trace, "seconds")
    return Figure(
        value=_steady_gain(trace, "step") / _steady_gain(trace, clock),
        unit="steps/s",
        megabytes=trace.megabytes,
        env_share=env_share,
        final_metrics={key: value for key, value in last.items() if "second" not in key},
    )
