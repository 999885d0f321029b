"""Makes sure that the workers which `env.workers=auto` starts change no result.

An env behaves in a worker as in the trainer's process if it finds the same code and data there, and
leans on nothing that envs share within a process. The first is checked once, and the second after
every step.
"""

import sys
from collections.abc import Sequence
from typing import NamedTuple

from rlctl import imports
from rlctl.envs.check.findings import Profile
from rlctl.envs.making import env_module
from rlctl.envs.settings import EnvSettings
from rlctl.envs.state.reach import TooMuch
from rlctl.envs.state.shared_state import SharedState, with_their_kin
from rlctl.envs.state.snapshot import Unreadable
from rlctl.envs.surroundings import GlobalGeneratorWatch
from rlctl.errors import RlctlError


class Objection(RlctlError):
    """Why the env must stay in the trainer's process, as a clause to follow "since"."""


class Report(NamedTuple):
    """What a worker has loaded for the env."""

    modules: list[str]
    digests: dict[str, bytes]
    has_torch: bool


class Guard:
    """Watches the env's modules and classes in one process."""

    def __init__(self, modules: Sequence[str], profile: Profile) -> None:
        try:
            self.shared = SharedState(modules, profile.spec_id)
        except Unreadable as name:
            raise Objection(f"its envs share {name}, which cannot be checked") from None
        except TooMuch:
            raise Objection("its modules hold too much data to check") from None

    def check(self) -> None:
        if name := self.shared.change():
            raise Objection(f"its envs share {name}, which changes")


class TrainersGuard(Guard):
    def __init__(self, reports: Sequence[Report], profile: Profile) -> None:
        super().__init__(reports[0].modules, profile)
        ours = self.shared.digests()
        for report in reports:
            differing = [
                name for name, digest in report.digests.items() if ours.get(name) != digest
            ]
            if differing:
                raise Objection(f"{differing[0]} is not the same in a new process")
        torch = sys.modules.get("torch")
        if reports[0].has_torch and torch and torch.get_num_threads() > 1:
            raise Objection("it uses torch, which may round differently on a worker's one thread")


class WorkersGuard(Guard):
    """Make it before the worker's envs, so that it sees what their constructors do."""

    def __init__(self, settings: EnvSettings, profile: Profile) -> None:
        env_module(settings)
        if settings.heuristic:
            imports.load(settings.heuristic)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)
        if profile.play_anew(settings) != profile.trace:
            raise Objection("it plays differently in a new process")
        self.profile, self.loaded = profile, len(sys.modules)
        self.modules = with_their_kin(profile.modules)
        super().__init__(self.modules, profile)
        self.generators = GlobalGeneratorWatch()

    def report(self) -> Report:
        return Report(self.modules, self.shared.digests(), "torch" in sys.modules)

    def check(self) -> None:
        if len(sys.modules) != self.loaded:
            self.loaded = len(sys.modules)
            if late := sorted({*with_their_kin(self.profile.modules)} - {*self.modules}):
                raise Objection(f"it imports {late[0]} too late to be checked")
        if self.generators.were_used():
            raise Objection("it draws from the global random generators")
        super().check()
