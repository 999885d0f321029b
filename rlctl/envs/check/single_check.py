"""The start-up check: plays the same few steps several times, alone and beside a second env.

It learns whether episodes follow from their seeds, whether a second env can exist, and whether two
disturb each other. A fault in these steps is left for the run to find and report in its place.
"""

import math
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from hashlib import blake2b
from statistics import fmean
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from rlctl.envs.backends.single.envs import SingleEnvs
from rlctl.envs.check.findings import Arrangement, Findings, Profile
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.factory import is_importable
from rlctl.envs.instance import Instance
from rlctl.envs.random_actions import choose_at_random
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.envs.state.rewinding import Shared, may_rewind, shared_between, snapshot_of
from rlctl.envs.state.shared_state import modules_of, use_torch
from rlctl.envs.surroundings import own_global_generators, seed_global_generators
from rlctl.errors import brief

MOST_STEPS, LEAST_STEPS = 32, 4
SECONDS_PER_PLAY = 0.25  # a slow env gets fewer steps
CONFIRMATIONS = 4  # of a disturbance, which an env with unseeded chance could show by luck
SAME_OBJECT = "the factory gives the same object each time"
PLACES = {"together": "one process", "apart": "separate processes"}
TORCH_IMPORT_SECONDS = 2  # which this process has paid already, and a worker has not

Policies = tuple[Spaces, ...]
Trace = bytes  # a digest of all that an env showed


def examine(
    settings: EnvSettings, policies: Policies, instance: Instance, *, second: bool
) -> Findings:
    """Checks `instance`, and makes a `second` env beside it only if the run will need one."""
    subject = Subject(_for_trials(settings), policies, instance)
    if settings.is_one_object:
        return Findings(
            policies, "alone", "it was given as one object", subject.repeats, num_envs=1
        )
    if not second:
        return Findings(policies, repeats=subject.repeats)
    obstacle = subject.obstacle_to("together")
    if not obstacle or (obstacle == _disturbance("together") and subject.minds_only_closing()):
        return Findings(
            policies,
            repeats=subject.repeats,
            closing_disturbs=bool(obstacle),
            rewinding=subject.rewinding,
            profile=subject.profile(),
        )
    # A worker would get a pickle of an object from this process, and envs do not pickle faithfully.
    is_stuck_here = obstacle == SAME_OBJECT and not is_importable(settings.id)
    if further := obstacle if is_stuck_here else subject.obstacle_to("apart"):
        return Findings(policies, "alone", further, subject.repeats, num_envs=1)
    return Findings(policies, "apart", obstacle, subject.repeats)


class TrialRunner:
    """Plays the same first steps on one env again and again, and times them."""

    def __init__(
        self,
        settings: EnvSettings,
        policies: Policies,
        instance: Instance,
        steps: int | None = None,
    ) -> None:
        self.settings, self.policies, self.instance = settings, policies, instance
        self.envs = SingleEnvs(
            settings, Findings(policies, "alone", instance=instance), EpisodePlan(0), 1
        )
        self.steps = steps  # else the first play sets it
        self.step_seconds = math.inf  # the mean of the quickest play
        self.remakes = False  # whether each play starts with a new env

    def play(
        self, beside: Callable[[int], None] | None = None, global_seed: int = 0
    ) -> Trace | None:
        """Plays from the start, and calls `beside` before each step. None if that fails."""
        try:
            if self.remakes:
                self.instance.remake()
            self.envs.start_over()
            return self._trace(beside, global_seed)
        except (Exception, SystemExit):
            return None

    def _trace(self, beside: Callable[[int], None] | None, global_seed: int) -> Trace:
        trace, generator = blake2b(), np.random.default_rng(0)
        seed_global_generators(global_seed)
        self.envs.begin()
        deadline, seconds = perf_counter() + SECONDS_PER_PLAY, []
        for step in range(self.steps or MOST_STEPS):
            if not self.steps and step >= LEAST_STEPS and perf_counter() > deadline:
                break
            if beside:
                beside(step)
            _choose_gently(self.envs, generator)
            self.envs.send()
            started = perf_counter()
            self.envs.receive()
            seconds.append(perf_counter() - started)
            for buffers in self.envs.policies.values():
                flags = (buffers.mask, buffers.first, buffers.valid)
                for array in (*buffers.observations, buffers.reward, *flags):
                    trace.update(array.tobytes())
        self.steps, self.step_seconds = len(seconds), min(self.step_seconds, fmean(seconds))
        return trace.digest()


class Subject(TrialRunner):
    """The env under test, and what it does when it is alone."""

    def __init__(self, settings: EnvSettings, policies: Policies, instance: Instance) -> None:
        super().__init__(settings, policies, instance)
        self.making_seconds = instance.making_seconds  # with its imports, until a second is made
        self.size = instance.size  # likewise
        self.repeats: bool | None = None
        self.rewinding: Shared | None = None
        self.usual = self.play()  # None if plays cannot be compared
        if self.usual is not None:
            self.repeats = self.play(global_seed=1) == self.usual
            # Draws from the global generators do repeat here, though not in training.
            if not self.repeats and self.play() != self.usual:
                self.usual = None

    def obstacle_to(self, arrangement: Arrangement) -> str | None:
        """Why a second env cannot be arranged so, if it cannot."""
        try:
            neighbour = self._second(arrangement)
        except (Exception, SystemExit) as error:
            return f"two cannot exist in {PLACES[arrangement]} ({brief(error)})"
        if neighbour.shares_an_env_with(self.envs):
            return SAME_OBJECT  # closing the neighbour would close the subject
        with suppress(Exception), closing(neighbour):
            if self.usual is None and not self.remakes:
                self._try_new_envs()
            if self.usual is None:
                return None
            beside = partial(_step_beside, neighbour)
            if any(self.play(beside) == self.usual for _ in range(CONFIRMATIONS)):
                return None
        self._replace_env()
        self.usual = self.play()
        if self.usual is None or any(self.play() != self.usual for _ in range(CONFIRMATIONS)):
            self.usual, self.repeats = None, False
            return None
        return _disturbance(arrangement)

    def minds_only_closing(self) -> bool:
        """Whether a second env that is made in mid-play, and left open, does no harm.

        The env must also get by without being made anew, and close after the other has.
        """
        env, neighbours = self.instance.env, list[SingleEnvs]()

        def beside(step: int) -> None:
            if step == 0:
                with own_global_generators():
                    neighbours.append(self._second("together"))
            _step_beside(neighbours[0], step, starts_over=False)

        is_undisturbed = self.play(beside) == self.usual and self.instance.env is env
        try:
            for neighbour in neighbours:
                neighbour.close()
            self.instance.close()
        except Exception:
            is_undisturbed = False
        self._replace_env()
        return is_undisturbed and self.play() == self.usual

    def profile(self) -> Profile | None:
        if not self.steps or self.instance.env is None:
            return None
        env, modules = self.instance.env, modules_of(self.instance.env)
        loading_seconds = self.instance.making_seconds + self.steps * self.step_seconds
        spec = getattr(getattr(env, "unwrapped", env), "spec", None)
        return Profile(
            step_seconds=self.step_seconds,
            making_seconds=self.making_seconds,
            size=self.size,
            loading_seconds=loading_seconds + (TORCH_IMPORT_SECONDS if use_torch(modules) else 0),
            time_limit=self.envs.local_envs.adapters[0].time_limit,
            modules=modules,
            spec_id=getattr(spec, "id", None),
            trace=self.usual,
            play_anew=partial(_play_anew, self.policies, self.steps),
        )

    def _replace_env(self) -> None:
        with suppress(Exception):  # a neighbour may have taken its simulator with it
            self.instance.close()
        self.instance.remake()

    def _try_new_envs(self) -> None:
        """Repeats the trial on new envs, in case they differ by state that cannot be restored."""
        self.remakes = True
        usual = self.play()
        self.usual = usual if usual == self.play() else None

    def _second(self, arrangement: Arrangement) -> SingleEnvs:
        neighbour = SingleEnvs(
            self.settings, Findings(self.policies, arrangement), EpisodePlan(1), 1
        )
        for adapter in neighbour.local_envs.adapters:
            self.making_seconds = adapter.instance.making_seconds
            self.size = adapter.instance.size
            if not neighbour.shares_an_env_with(self.envs):
                self.rewinding = self._try_rewinding(adapter.instance)
        try:
            neighbour.begin()  # many envs connect to their simulator only now
        except BaseException:
            with suppress(Exception):
                neighbour.close()
            raise
        return neighbour

    def _try_rewinding(self, new: Instance) -> Shared | None:
        """What instances share, if this new one plays the same after a rewind as at first."""
        if self.usual is None or new.rebuilds or not may_rewind(new.env):
            return None
        env, plays_the_same = new.env, False
        with suppress(Exception):  # the env's objects may fail in any way when they are read
            shared = shared_between(env, self.instance.env)
            new.when_new = None if shared is None else snapshot_of(env, shared)
            player = TrialRunner(self.settings, self.policies, new, self.steps)
            if new.when_new and (first := player.play()) and new.rewind():
                plays_the_same = player.play() == first and new.env is env
        new.when_new = None  # so that it is made anew beside the subject, as another may be
        return shared if plays_the_same else None


def _for_trials(settings: EnvSettings) -> EnvSettings:
    return replace(settings, num_envs=1, workers=0, heuristic=None)


def _disturbance(arrangement: Arrangement) -> str:
    return f"two in {PLACES[arrangement]} disturb each other"


def _play_anew(policies: Policies, steps: int, settings: EnvSettings) -> Trace | None:
    with closing(Instance(settings)) as instance:
        return TrialRunner(_for_trials(settings), policies, instance, steps).play()


def _step_beside(neighbour: SingleEnvs, step: int, starts_over: bool = True) -> None:
    """Sharing the global generators harms no env, so the neighbour's draws are undone."""
    with own_global_generators():
        if step == 0 and starts_over:
            neighbour.start_over()
            neighbour.begin()
        _choose_gently(neighbour, np.random.default_rng([1, step]))
        neighbour.send()
        neighbour.receive()


def _choose_gently(envs: SingleEnvs, generator: np.random.Generator) -> None:
    for buffers in envs.policies.values():
        choose_at_random(buffers, generator, gently=True)
