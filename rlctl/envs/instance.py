"""One env object, with the state that it keeps from episode to episode."""

from time import perf_counter
from typing import Any

from rlctl import machine
from rlctl.envs.making import make_env, needs_rebuilding
from rlctl.envs.settings import EnvSettings
from rlctl.envs.state.attributes import Attributes, Changes
from rlctl.envs.state.rewinding import Shared, snapshot_of


class Instance:
    """One env object, which can be reset, restored or made anew."""

    def __init__(
        self, settings: EnvSettings, *, render: bool = False, rewinding: Shared | None = None
    ) -> None:
        """With `rewinding`, it keeps a snapshot of the new env for `rewind`."""
        self.settings, self.render = settings, render
        started, resident = perf_counter(), machine.resident_bytes()
        self.env: Any = make_env(settings, render=render)
        self.making_seconds = perf_counter() - started
        self.size = machine.resident_bytes() - resident  # roughly
        self.when_new = None if rewinding is None else snapshot_of(self.env, rewinding)
        self.rebuilds = needs_rebuilding(settings, self.env)
        self.attributes: Attributes | None = None  # until the first reset
        self._is_rewound = False  # whether the attributes were just put back to the baseline

    def reset(self, seed: int) -> Any:
        if self.rebuilds:
            self.remake()
        is_rewound, self._is_rewound = self._is_rewound, False
        try:
            first = self.env.reset(seed=seed)
        except Exception:
            if not is_rewound:
                raise
            self.remake()  # an attribute may name a thing that is gone, such as a simulator's body
            first = self.env.reset(seed=seed)
        if not (self.attributes or self.rebuilds):
            self.attributes = Attributes(self.env)
        return first

    def restore(self, changes: Changes, first_seed: int) -> None:
        """Sets the env's attributes to these changes from what its first reset left."""
        if not self.attributes:
            self.reset(first_seed)
        if self.attributes:
            self.attributes.restore(changes)
            self._is_rewound = not changes

    def rewind(self) -> bool:
        """Puts the env back as it was when new. Returns False if it must be remade instead."""
        self.attributes = None
        return self.when_new is not None and self.when_new.put_back()

    def remake(self) -> None:
        self.close()
        self.when_new = None
        self.env, self.attributes = make_env(self.settings, render=self.render), None

    def close(self) -> None:
        """Does nothing the second time, when the env's resources may be another's."""
        env, self.env = self.env, None
        if env is not None and not self.settings.is_one_object:
            env.close()
