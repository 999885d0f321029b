"""Converts Gymnasium's nested spaces to flat lists of leaves, and values between the two."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, Literal, get_args

import numpy as np
from gymnasium import spaces as gym
from msgspec.structs import replace
from numpy.typing import NDArray

from rlctl.errors import UsageError, suggestion
from rlctl.schema import Plain

Array = NDArray[Any]
Path = tuple[str | int, ...]
Role = Literal["actor", "critic", "both"]  # which networks see an observation entry
MASK_KEY = "action_mask"
STATE_KEY = "state()"  # the entry that holds a PettingZoo env's state, for a central critic
POLICY_NAME = r"[\w-]+"
MOST_CHOICES = 100_000


class Leaf(Plain, frozen=True):
    """One array of an observation or an action."""

    path: Path
    in_tuple: tuple[bool, ...]  # for each key of the path: does it index a Tuple, not a Dict?
    discrete: bool
    shape: tuple[int, ...]
    dtype: str
    low: tuple[float, ...]  # one per number; an observation's Box keeps only its extremes
    high: tuple[float, ...]
    role: Role = "both"

    @property
    def key(self) -> str:
        return ".".join(map(str, self.path))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def choices(self) -> list[int]:
        """How many values each number of a discrete leaf can take."""
        return [int(high - low) + 1 for low, high in zip(self.low, self.high, strict=True)]

    @property
    def stored_dtype(self) -> str:
        """How an observation is kept. Images stay bytes, and wide numbers are not rounded."""
        if self.discrete:
            return "int64"
        if self.dtype == "uint8":
            return "uint8"
        return "float32" if np.can_cast(self.dtype, np.float32) else "float64"

    def name(self, prefix: str) -> str:
        return f"{prefix}.{self.key}" if self.path else prefix

    def pick(self, nested: Any) -> Any:
        for key in self.path:
            nested = nested[key]
        return nested

    def __str__(self) -> str:
        if self.discrete and self.size <= 8:
            return f"one of {' x '.join(map(str, self.choices))}"
        return f"{'discrete' if self.discrete else self.dtype}{list(self.shape)}"


class Spaces(Plain, frozen=True):
    """All that a policy knows of its env."""

    observations: tuple[Leaf, ...]  # with a leading axis when stacked
    actions: tuple[Leaf, ...]
    stack: int = 1
    mask: Literal["observation", "info", "method"] | None = None
    agents: int = 1
    left_out: tuple[str, ...] = ()
    policy: str = "default"  # the name of the policy that these slots follow
    agent_names: tuple[str, ...] = ()  # a PettingZoo env's, in the order of its slots
    takes_turns: bool = False  # a slot may have to wait
    resets_within_step: bool = False  # no padding row follows an episode's end

    @property
    def for_actor(self) -> list[Leaf]:
        """The observation entries that acting needs."""
        return [leaf for leaf in self.observations if leaf.role != "critic"]

    @property
    def has_state(self) -> bool:
        return self.observations[-1].path[:1] == (STATE_KEY,)

    @property
    def continuous_size(self) -> int:
        return sum(leaf.size for leaf in self.actions if not leaf.discrete)

    @property
    def branches(self) -> list[int]:
        return [count for leaf in self.actions if leaf.discrete for count in leaf.choices]

    @property
    def mask_size(self) -> int:
        return sum(self.branches) if self.mask else 0

    def with_roles(self, roles: Mapping[str, Role]) -> "Spaces":
        """These spaces, with a role for each observation entry that `roles` names by its key."""
        keys = [leaf.key for leaf in self.observations]
        for key, role in roles.items():
            if key not in keys:
                raise UsageError(
                    f"roles: the observation has no entry {key}. {suggestion(key, keys)}"
                )
            if role not in get_args(Role):
                raise UsageError(
                    f"roles: {key} cannot be {role!r}. {suggestion(role, get_args(Role))}"
                )
        leaves = [replace(leaf, role=roles.get(leaf.key, "both")) for leaf in self.observations]
        if {leaf.role for leaf in leaves} in ({"actor"}, {"critic"}):
            raise UsageError("roles: the actor and the critic each need an observation entry.")
        return replace(self, observations=tuple(leaves))

    def with_state(self, space: Any) -> "Spaces":
        """These spaces, with an env's state as further entries for the critic."""
        leaves = [
            _leaf(*each, self.stack, observed=True) for each in _walk(space, (STATE_KEY,), (False,))
        ]
        for_critic = [replace(leaf, role="critic") for leaf in leaves]
        return replace(self, observations=(*self.observations, *for_critic))

    def without_state(self) -> "Spaces":
        leaves = (leaf for leaf in self.observations if leaf.path[:1] != (STATE_KEY,))
        return replace(self, observations=tuple(leaves))

    def leaves_named(self, name: str) -> list[Leaf]:
        """The observation entry of that name, or all within it."""
        return [leaf for leaf in self.observations if f"{leaf.key}.".startswith(f"{name}.")]

    def check_same(self, other: "Spaces", whose: str) -> None:
        """Refuses an env that a policy trained on these spaces cannot play."""
        if difference := self.difference_from(other, whose):
            raise UsageError(f"{difference}. Use an env with the same spaces.")

    def difference_from(self, other: "Spaces", whose: str) -> str | None:
        """The first way in which `other` differs from these spaces, which are `whose`."""

        def entries(spaces: Spaces) -> dict[str, Any]:
            seen = {
                leaf.name("obs"): f"{leaf} from {leaf.low}" if leaf.discrete else str(leaf)
                for leaf in spaces.observations
            }
            actions = {
                leaf.name("action"): f"{leaf} from {leaf.low[:4]} to {leaf.high[:4]}"
                for leaf in spaces.actions
            }
            return seen | actions | ({MASK_KEY: "present"} if spaces.mask else {})

        old, new = entries(self), entries(other)
        for name in old | new:
            if old.get(name) != new.get(name):
                return (
                    f"{name} is {new.get(name, 'absent')} in this env, but was "
                    f"{old.get(name, 'absent')} in {whose}"
                )
        if self.actions != other.actions or list(old) != list(new):
            return f"action bounds or the entries' order differ from those in {whose}"
        return None


def describe(observation: Any, action: Any, stack: int, drop: Collection[str]) -> Spaces:
    """Flattens two Gymnasium spaces. Masks and agents are left for the caller to fill in."""
    found = list(_walk(observation))
    parts = entry_names(observation)
    if unknown := sorted(set(drop) - parts):
        key = unknown[0]
        raise UsageError(f"env.drop: the observation has no entry {key}. {suggestion(key, parts)}")
    seen, left_out = [], []
    for path, in_tuple, space in found:
        key = ".".join(map(str, path))
        if _is_text(space) or any(f"{key}.".startswith(f"{dropped}.") for dropped in drop):
            left_out.append(key)
        elif path[:1] != (MASK_KEY,):
            seen.append(_leaf(path, in_tuple, space, stack, observed=True))
    actions = [_leaf(*each, stack=1, observed=False) for each in _walk(action)]
    if not any(leaf.size for leaf in seen) or not any(leaf.size for leaf in actions):
        raise UsageError("The env needs at least one numeric observation entry, and an action.")
    return Spaces(
        tuple(leaf for leaf in seen if leaf.size), tuple(actions), stack, None, 1, (*left_out,)
    )


def entry_names(space: Any) -> set[str]:
    """The keys of a space's leaves, and of the Dicts and Tuples around them."""
    paths = [path for path, _, _ in _walk(space)]
    return {".".join(map(str, path[:n])) for path in paths for n in range(1, len(path) + 1)}


def stem_of(agent: Any) -> str:
    """An agent's name without its number, as a policy can be called."""
    return as_policy_name(re.sub(r"[\W_]*\d+$", "", str(agent)))


def as_policy_name(text: str) -> str:
    return "_".join(re.findall(POLICY_NAME, text))


def shared_name(agents: Sequence[Any]) -> str:
    """The name of these agents' policy: `adversary` for `adversary_0` and `adversary_1`."""
    stems = set(map(stem_of, agents))
    return (stems.pop() if len(stems) == 1 else "") or "default"


def nest(leaves: Sequence[Leaf], values: Sequence[Any], depth: int = 0) -> Any:
    """Puts the leaves' values back into dicts and tuples."""
    if len(leaves[0].path) == depth:
        return values[0]
    groups: dict[str | int, list[int]] = {}
    for position, leaf in enumerate(leaves):
        groups.setdefault(leaf.path[depth], []).append(position)
    children = {
        key: nest([leaves[p] for p in group], [values[p] for p in group], depth + 1)
        for key, group in groups.items()
    }
    return tuple(children.values()) if leaves[0].in_tuple[depth] else children


def action_at(leaves: Sequence[Leaf], arrays: Sequence[Array], row: int) -> Any:
    """One row of batched actions, as a new value of the type that the space's `sample` gives."""
    values = [
        array[row] if leaf.discrete and not leaf.shape else array[row, ...].copy()
        for leaf, array in zip(leaves, arrays, strict=True)
    ]
    return nest(leaves, values)


def flat_mask(mask: Any, leaves: Sequence[Leaf]) -> Array:
    """Joins the branches of a mask that is flat already, or nested like the action."""
    if isinstance(mask, np.ndarray):
        return mask.ravel()
    in_parts = isinstance(mask, list | tuple) and len(mask) and not np.isscalar(mask[0])
    if isinstance(mask, Mapping) or (in_parts and any(isinstance(p, Mapping) for p in mask)):
        return np.concatenate([_leaf_mask(mask, leaf) for leaf in leaves if leaf.discrete])
    if in_parts:
        return np.concatenate([flat_mask(part, ()) for part in mask if part is not None])
    return np.ravel(mask)


def _leaf_mask(mask: Any, leaf: Leaf) -> Array:
    part = leaf.pick(mask)
    return np.ones(sum(leaf.choices), bool) if part is None else flat_mask(part, ())


def _walk(
    space: Any, path: Path = (), in_tuple: tuple[bool, ...] = ()
) -> Iterator[tuple[Path, tuple[bool, ...], Any]]:
    if isinstance(space, gym.Dict):
        for key, child in space.items():
            yield from _walk(child, (*path, key), (*in_tuple, False))
    elif isinstance(space, gym.Tuple):
        for position, child in enumerate(space):
            yield from _walk(child, (*path, position), (*in_tuple, True))
    else:
        yield path, in_tuple, space


def _is_text(space: Any) -> bool:
    """Whether the space holds text. It goes by dtype, since MiniGrid has a class of its own."""
    dtype = getattr(space, "dtype", None)
    return dtype is not None and np.dtype(dtype).kind in "US"


def _leaf(path: Path, in_tuple: tuple[bool, ...], space: Any, stack: int, observed: bool) -> Leaf:
    key = ".".join(map(str, path))
    name = ("observation" if observed else "action") + (f" entry {key}" if path else " space")
    low: Any
    high: Any
    match space:
        case gym.Discrete():
            discrete, low, high = True, space.start, space.start + space.n - 1
        case gym.MultiDiscrete():
            discrete, low, high = True, space.start, space.start + space.nvec - 1
        case gym.MultiBinary() if observed:
            discrete, low, high = False, 0, 1
        case gym.MultiBinary():
            discrete, low, high = True, np.zeros(space.shape), np.ones(space.shape)
        case gym.Box() if observed and space.low.size:
            discrete, low, high = False, space.low.min(), space.high.max()
        case gym.Box():
            discrete, low, high = False, space.low, space.high
        case _:
            dropping = f", or leave it out with env.drop=[{key}]" if observed and path else ""
            raise UsageError(
                f"The {name} is a {type(space).__name__}, which rlctl cannot use. Make it a Box, "
                f"Discrete, MultiDiscrete or MultiBinary, or a Dict or Tuple of those{dropping}."
            )
    lows, highs = (
        tuple(np.ravel(bound).astype(float).tolist()) * (stack if discrete else 1)
        for bound in (low, high)
    )
    shape = ((stack,) if stack > 1 else ()) + tuple(map(int, space.shape))
    leaf = Leaf(path, in_tuple, discrete, shape, np.dtype(space.dtype).name, lows, highs)
    if discrete and sum(leaf.choices) > MOST_CHOICES:
        raise UsageError(
            f"The {name} has {sum(leaf.choices):,} values, and the limit is {MOST_CHOICES:,}. "
            "Split it into a MultiDiscrete of smaller parts, or make it a Box."
        )
    return leaf
