"""The start-up check: plays the same few steps several times, alone and beside a second env.

It learns whether episodes follow from their seeds, whether a second env can exist, and whether two
disturb each other. A fault in these steps is left for the run to find and report in its place.
"""

import textwrap
from contextlib import closing, suppress
from time import perf_counter

import numpy as np
from msgspec.structs import replace

from rlctl.envs.backends.single import SingleEnvs
from rlctl.envs.buffers import StepBuffers
from rlctl.envs.episode_plan import EpisodePlan
from rlctl.envs.factory import is_importable
from rlctl.envs.findings import Arrangement, Findings
from rlctl.envs.instance import Instance
from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces
from rlctl.envs.surroundings import own_global_generators, seed_global_generators

MOST_STEPS, LEAST_STEPS = 32, 4
SECONDS_PER_PLAY = 0.25  # a slow env gets fewer steps
CONFIRMATIONS = 4  # of a disturbance, which an env with unseeded chance could show by luck
SAME_OBJECT = "the factory gives the same object each time"

Trace = list[bytes]


def examine(settings: EnvSettings, spaces: Spaces, instance: Instance, *, second: bool) -> Findings:
    """Checks `instance`, and makes a `second` env beside it only if the run will need one."""
    subject = Subject(replace(settings, num_envs=1, workers=0, heuristic=None), spaces, instance)
    if settings.is_one_object:
        return Findings(spaces, "alone", "it was given as one object", subject.repeats, num_envs=1)
    obstacle = subject.obstacle_to("together") if second else None
    if not obstacle:
        return Findings(spaces, repeats=subject.repeats)
    # A worker would get a pickle of an object from this process, and envs do not pickle faithfully.
    is_stuck_here = obstacle == SAME_OBJECT and not is_importable(settings.id)
    if further := obstacle if is_stuck_here else subject.obstacle_to("apart"):
        return Findings(spaces, "alone", further, subject.repeats, num_envs=1)
    return Findings(spaces, "apart", obstacle, subject.repeats)


class Subject:
    """The env under test, and what it does when it is alone."""

    def __init__(self, settings: EnvSettings, spaces: Spaces, instance: Instance) -> None:
        self.settings, self.spaces, self.instance = settings, spaces, instance
        self.envs = SingleEnvs(
            settings, Findings(spaces, "alone", instance=instance), EpisodePlan(0), 1
        )
        self.steps: int | None = None  # the first play sets it
        self.repeats: bool | None = None
        self.remakes = False  # whether each play starts with a new env
        self.usual = self.play()  # None if plays cannot be compared
        if self.usual is not None:
            self.repeats = self.play(global_seed=1) == self.usual
            # Draws from the global generators do repeat here, though not in training.
            if not self.repeats and self.play() != self.usual:
                self.usual = None

    def obstacle_to(self, arrangement: Arrangement) -> str | None:
        """Why a second env cannot be arranged so, if it cannot."""
        place = "one process" if arrangement == "together" else "separate processes"
        try:
            neighbour = self._second(arrangement)
        except (Exception, SystemExit) as error:
            cause = textwrap.shorten(f"{type(error).__name__}: {error}".splitlines()[-1], 160)
            return f"two cannot exist in {place} ({cause.rstrip('.')})"
        if neighbour.shares_an_env_with(self.envs):
            return SAME_OBJECT  # closing the neighbour would close the subject
        with suppress(Exception), closing(neighbour):
            if self.usual is None and not self.remakes:
                self._try_new_envs()
            if self.usual is None:
                return None
            if any(self.play(neighbour) == self.usual for _ in range(CONFIRMATIONS)):
                return None
        with suppress(Exception):  # the neighbour may have taken its simulator with it
            self.instance.close()
        self.instance.remake()
        self.usual = self.play()
        if self.usual is None or any(self.play() != self.usual for _ in range(CONFIRMATIONS)):
            self.usual, self.repeats = None, False
            return None
        return f"two in {place} disturb each other"

    def _try_new_envs(self) -> None:
        """Plays may differ only by state that cannot be put back, such as an iterator."""
        self.remakes = True
        usual = self.play()
        self.usual = usual if usual == self.play() else None

    def _second(self, arrangement: Arrangement) -> SingleEnvs:
        neighbour = SingleEnvs(self.settings, Findings(self.spaces, arrangement), EpisodePlan(1), 1)
        try:
            neighbour.begin()  # many envs connect to their simulator only now
        except BaseException:
            with suppress(Exception):
                neighbour.close()
            raise
        return neighbour

    def play(self, neighbour: SingleEnvs | None = None, global_seed: int = 0) -> Trace | None:
        """All that the env shows over the first steps, with a neighbour's steps between them."""
        buffers, trace, generator = self.envs.buffers, [], np.random.default_rng(0)
        try:
            if self.remakes:
                self.instance.remake()
            self.envs.start_over()
            seed_global_generators(global_seed)
            self.envs.begin()
            deadline = perf_counter() + SECONDS_PER_PLAY
            for step in range(self.steps or MOST_STEPS):
                if not self.steps and step >= LEAST_STEPS and perf_counter() > deadline:
                    break
                if neighbour:
                    _step_beside(neighbour, step)
                _choose_at_random(buffers, generator)
                self.envs.send()
                self.envs.receive()
                shown = (
                    *buffers.observations,
                    buffers.reward,
                    buffers.mask,
                    buffers.first,
                    buffers.valid,
                )
                trace.append(b"".join(array.tobytes() for array in shown))
        except (Exception, SystemExit):
            return None
        self.steps = len(trace)
        return trace


def _step_beside(neighbour: SingleEnvs, step: int) -> None:
    """Sharing the global generators harms no env, so the neighbour's draws are undone."""
    with own_global_generators():
        if step == 0:
            neighbour.start_over()
            neighbour.begin()
        _choose_at_random(neighbour.buffers, np.random.default_rng([1, step]))
        neighbour.send()
        neighbour.receive()


def _choose_at_random(buffers: StepBuffers, generator: np.random.Generator) -> None:
    """Writes legal actions."""
    first_flag = 0
    for leaf, array in zip(buffers.spaces.actions, buffers.actions, strict=True):
        rows, low, high = array.reshape(buffers.slots, -1), np.array(leaf.low), np.array(leaf.high)
        if not leaf.discrete:
            rows[:] = (np.clip(0, low, high) + generator.uniform(-1, 1, rows.shape)).clip(low, high)
            continue
        for column, choices in enumerate(leaf.choices):
            draws = 1 + generator.random((buffers.slots, choices))
            if buffers.spaces.mask:
                draws *= buffers.mask[:, first_flag : first_flag + choices]
            rows[:, column], first_flag = low[column] + draws.argmax(1), first_flag + choices
