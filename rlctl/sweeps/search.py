"""Has a resumed Optuna search propose the trials that it still lacks."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Any
from warnings import catch_warnings

import optuna
from hydra.core.utils import JobStatus

from rlctl.config.arguments import Arguments
from rlctl.config.hydra_internals import optuna_distribution, study_for
from rlctl.config.overrides import parsed
from rlctl.config.values import literal
from rlctl.sweeps.folder import Search
from rlctl.sweeps.running import Runner
from rlctl.sweeps.start import Proposals, job_return


def continue_search(search: Search, runner: Runner) -> None:
    with ExitStack() as stack:
        proposals = LaterProposals(search, runner, stack)
        proposals.ask(proposals.sweeper())


class LaterProposals(Proposals):
    def __init__(self, search: Search, runner: Runner, stack: ExitStack) -> None:
        super().__init__(Arguments(search.flags, search.overrides), stack)
        self.search, self.runner, self.launcher = search, runner, runner.launcher
        self.folder, self.numbers = runner.folder, runner.folder.numbers()
        self.trials_left = search.trials - len(self.numbers)
        first = self.folder.job(self.numbers[0]).job()
        self.changes, self.first_stored = first.changes, first.config
        self.first_composed = super().config_of(search.first_job)

    def config_of(self, job: Sequence[str]) -> dict[str, Any]:
        """The first job's config, changed only where this proposal differs from the first.

        Another working folder or an edited config file then cannot set the later trials apart.
        """
        return dict(_carried_over(super().config_of(job), self.first_composed, self.first_stored))

    def sweeper(self) -> Any:
        """The sweeper, with the earlier trials in its study, and job numbers that follow theirs."""
        self.config.hydra.sweep.dir = literal(str(self.folder.path))  # for the sweeper's own files
        sampler = self.config.hydra.sweeper.sampler
        if sampler.seed is not None:  # the same seed would propose the first trials again
            sampler.seed += len(self.numbers)
        sweeper = super().sweeper()
        study = study_for(sweeper, self.trials_left, first_job=self.numbers[-1] + 1)
        if not study.trials:  # a database of the user's own holds them already
            with catch_warnings(action="ignore", category=optuna.exceptions.ExperimentalWarning):
                self._add_earlier_trials(study)
        return sweeper

    def _add_earlier_trials(self, study: optuna.Study) -> None:
        swept = [each for each in self.overrides if each.is_sweep_override()]
        distributions = {each.get_key_element(): optuna_distribution(each) for each in swept}
        for folder in map(self.folder.job, self.numbers):
            result, values = job_return(folder.path), folder.job().swept
            if result.status == JobStatus.COMPLETED:
                params = {key: _drawn(key, values, each) for key, each in distributions.items()}
                trial = optuna.trial.create_trial(
                    params=params, distributions=distributions, value=result.return_value
                )
                study.add_trial(trial)


def _drawn(key: str, swept: dict[str, Any], distribution: Any) -> Any:
    """A job's value of the key as Optuna drew it, which for a choice may be in Hydra's grammar."""
    value = swept[key.lstrip("+")]
    choices = getattr(distribution, "choices", ())
    return next((each for each in choices if parsed(f"{key}={each}").value() == value), value)


def _carried_over(new: Any, first: Any, stored: Any) -> Any:
    """`new`, with `stored` in the place of each part that is the same as in `first`."""
    if new == first:
        return stored
    if not all(isinstance(each, dict) for each in (new, first, stored)):
        return new
    shared = first.keys() & stored.keys()
    return {
        key: _carried_over(value, first[key], stored[key]) if key in shared else value
        for key, value in new.items()
    }
