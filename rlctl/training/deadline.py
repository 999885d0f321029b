"""`stop.minutes`: turns a time budget into the steps that a run can expect to take."""

NO_LIMIT = 10**12  # the `steps` of a run that only the clock ends
SPARE_SHARE, SPARE_SECONDS = 0.01, 1.0  # for the last save, and for closing the envs


def steps_within(minutes: float, step: int, seconds: float, set_aside: float) -> int:
    """The total steps at the pace so far, which is `step` in `seconds`.

    A schedule that spans them follows the clock. `set_aside` is for what else must fit in the time:
    starting up, the iteration that is begun last, and the final evaluation.
    """
    usable = 60 * minutes * (1 - SPARE_SHARE) - SPARE_SECONDS - set_aside
    return max(1, int(step * usable / seconds))
