"""Upgrades a checkpoint from format 1 to format 2.

Format 1 named tensors by Python attributes, held the optimisers and the envs' arrays as raw
buffers, and left scaling and `auto` settings to the code's rules. Those rules are repeated here as
they stood, so that an old run goes on as it was trained.
"""

import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

Data = dict[str, Any]
Array = np.ndarray

NO_BOUND = 1e9  # an action's bound counted as none from this size
NETWORKS = {"actor": "actor", "critic": "critic", "spread": "variance"}
HEADS = {"policy_head": "actor", "value_head": "critic", "spread_head": "variance"}
RUNS_STATE = ("iteration", "env_seconds", "update_seconds", "arithmetic")
EPISODE_FIELDS = ("slot", "number", "score", "length", "terminated", "guided", "cut", "info")


def upgrade(data: Data) -> Data:
    config, spaces, training = data["config"], data["spaces"], data["training"]
    heads, learner = dict(data["heads"]), training["learner"]
    encoders = heads.pop("encoders")
    inputs = {
        _key(leaf): _reading(leaf, encoders[_key(leaf)], spaces["stack"], config["network"])
        for leaf in spaces["observations"]
    }
    names = _tensor_names(data["model"], spaces, encoders)
    model = {names[old]: array for old, array in data["model"].items()}
    count, longest, timed_out = learner["episodes"]["totals"]
    recent = [
        dict(zip(EPISODE_FIELDS, each, strict=True)) for each in learner["episodes"]["recent"]
    ]
    continuous = [leaf for leaf in spaces["actions"] if not leaf["discrete"]]
    bounds = [bound for leaf in continuous for bound in leaf["low"] + leaf["high"]]
    zeros = [0.0] * len(heads["stream_weights"])
    own_state = {
        "updates": learner["iteration"],
        "algorithm": _algorithm(learner["algorithm"], data["model"], names, data),
        "collector": {
            "memory": learner["collector"]["memory"],
            "correlated_noise": learner["collector"]["drift"],
        },
        "episodes": {
            "recent": recent,
            "count": count,
            "time_limit": longest if timed_out else None,
        },
        "rewards": {"largest": zeros, "recent": zeros},
        "bonus": {"tally": {}, "was_rewarded": False},
        "diagnosis": {"ruled_out": ["reward", "critic"]},  # which rest on the whole run
    }
    learner = {key: learner[key] for key in RUNS_STATE} | {
        "policies": {"default": own_state},
        "envs": _envs(learner["collector"]["envs"], data),
    }
    resolved = _resolved(config, spaces)
    for_run = {key: resolved.pop(key) for key in ["algo.horizon"] if key in resolved}
    policy = {
        "spaces": spaces,
        "heads": heads
        | {"inputs": inputs, "scaled_actions": all(abs(x) < NO_BOUND for x in bounds)},
        "resolved": resolved,
        "model": model | dict(_scaling_arrays(model, spaces)),
    }
    seconds = dict(zip(("total", "saving", "evaluating"), training["seconds"], strict=True))
    return {key: value for key, value in data.items() if key not in policy} | {
        "config": config
        | {"env": _env_settings(config["env"]), "algo": _algo_settings(config["algo"], spaces)},
        "policies": {"default": policy},
        "resolved": for_run,
        "sources": {},
        "mode": "greedy",
        "training": {
            "learner": learner,
            "evaluation": training["monitor"],
            "row": training["row"],
            "logged": training["logged"],
            "seconds": seconds,
            "finished_steps": [],
        },
    }


def _algo_settings(algo: Data, spaces: Data) -> Data:
    """PPO divided its entropy weight by the action's breadth, and now takes it as it is."""
    if algo["name"] != "ppo":
        return algo
    return algo | {"entropy": algo["entropy"] / _breadth(spaces)}


def _continuous_size(spaces: Data) -> int:
    return sum(math.prod(leaf["shape"]) for leaf in spaces["actions"] if not leaf["discrete"])


def _breadth(spaces: Data) -> int:
    return max(1, _continuous_size(spaces) // 4)


def _env_settings(env: Data) -> Data:
    """Atari's preprocessing ignored two of ALE's arguments, which are now refused or honoured."""
    kwargs = env["kwargs"]
    is_atari = re.fullmatch(r"(ale_py:)?(ALE/[\w-]+|\w+NoFrameskip-v\d+)", env["id"])
    if not is_atari or kwargs.get("obs_type") == "ram":
        return env
    in_effect = {"frameskip": None, "obs_type": "grayscale"}
    return env | {"kwargs": {key: in_effect.get(key, value) for key, value in kwargs.items()}}


def _key(leaf: Data) -> str:
    return ".".join(map(str, leaf["path"]))


def _name(prefix: str, leaf: Data) -> str:
    return f"{prefix}.{_key(leaf)}" if leaf["path"] else prefix


def _reading(leaf: Data, encoder: str, stack: int, network: Data) -> Data:
    """Entries were centred in float32, variances had a fixed floor, and images had no padding."""
    size = math.prod(leaf["shape"])
    scaling = {"dtype": "float32", "groups": size, "limit": 10, "floor": 1e-10, "least_sd": 0}
    scaling["skips_outliers"] = False
    if encoder == "mlp":
        return {"encoder": encoder, "scaling": None if leaf["discrete"] else scaling}
    frame = leaf["shape"][1:] if stack > 1 else leaf["shape"]
    frame = frame[1:] if len(frame) == 4 else frame
    last = frame[-1] <= frame[0] if network["layout"] == "auto" else network["layout"] == "hwc"
    extent = leaf["high"][0] - leaf["low"][0]
    floor = (extent / 16) ** 2 + 1e-10 if 0 < extent < 2**16 else 1e-10
    scaling |= {"groups": 1, "limit": 1e30, "floor": floor}
    return {"encoder": encoder, "scaling": scaling, "channels_last": len(frame) == 3 and last}


def _scaling_arrays(model: Data, spaces: Data) -> Iterator[tuple[str, Array]]:
    """The arrays that format 2 adds."""
    for leaf in spaces["observations"]:
        if (mean := model.get(f"{_name('obs', leaf)}/mean")) is not None:
            yield f"{_name('obs', leaf)}/departures", np.zeros_like(mean)
            yield f"{_name('obs', leaf)}/log_departures", np.zeros_like(mean)
    for leaf in (leaf for leaf in spaces["actions"] if not leaf["discrete"]):
        has_low, has_high = (np.abs(leaf[end]) < NO_BOUND for end in ("low", "high"))
        low, high = np.where(has_low, leaf["low"], 0), np.where(has_high, leaf["high"], 0)
        whole, both = np.dtype(leaf["dtype"]).kind != "f", has_low & has_high
        centre = np.select([both, has_low, has_high], [(low + high) / 2, low + 1, high - 1], 0)
        yield f"{_name('action', leaf)}/centre", centre
        yield f"{_name('action', leaf)}/radius", np.where(both, (high - low + whole) / 2, 1)


def _tensor_names(model: Data, spaces: Data, encoders: dict[str, str]) -> dict[str, str]:
    """Each tensor's new name, by its old one. They were stored in the order of their layers."""
    leaves = spaces["observations"]
    images = [leaf for leaf in leaves if encoders[_key(leaf)] != "mlp"]
    layers: dict[str, list[list[str]]] = {}

    def numbered(prefix: str, path: list[str]) -> str:
        seen = layers.setdefault(prefix, [])
        if path[:-1] not in seen:
            seen.append(path[:-1])
        return f"{prefix}/layer{len(seen)}/{path[-1]}"

    def renamed(old: str) -> str:
        match old.split("."):
            case ["inputs", "entries", number, "scale", name]:
                return f"{_name('obs', leaves[int(number)])}/{name}"
            case ["value_scale", name]:
                return f"returns/{name}"
            case [head, name] if head in HEADS:
                return f"{HEADS[head]}/head/{name}"
            case [body, "encoders", number, *path]:
                image = images[int(number)]
                prefix = f"{NETWORKS[body]}/{_name('obs', image)}"
                is_own = ":" in encoders[_key(image)]
                return f"{prefix}/{'.'.join(path)}" if is_own else numbered(prefix, path)
            case [body, "layers", *path]:
                return numbered(NETWORKS[body], path)
            case [body, "lstm", "from_input", name]:
                return f"{NETWORKS[body]}/lstm/{name}"
            case [body, "lstm", "from_hidden"]:
                return f"{NETWORKS[body]}/lstm/recurrent_weight"
        return old

    return {old: renamed(old) for old in model}


def _algorithm(state: Data, model: Data, names: dict[str, str], data: Data) -> Data:
    orders = {
        "actor": ["actor", "policy_head", "log_sd"],
        "critic": ["critic", "value_head"],
        "variance": ["spread", "spread_head"],
    }
    orders["shared"] = orders["actor"] + orders["critic"]
    history = [*(_name("obs", leaf) for leaf in data["spaces"]["observations"]), "action", "weight"]
    optimisers, own, is_whole = {}, {}, True
    for key, array in state.items():
        match key.split("."):
            case [network, "square_weight" | "mean_weight" as kind] if network in orders:
                optimisers[f"{kind}/{network}"] = array
            case [network, "square" | "mean" as kind] if network in orders:
                held = [old for top in orders[network] for old in model if old.split(".")[0] == top]
                parts = _unflattened(array, {names[old]: model[old].shape for old in held})
                optimisers |= {f"{kind}/{name}": part for name, part in parts.items()}
                is_whole = is_whole and bool(parts)
            case ["history", part] if "history.oldest" in state:
                own[f"history/{part if part == 'oldest' else history[int(part)]}"] = array
            case _:
                own[key] = array
    return {"optimisers": optimisers if is_whole else None, "own": own}


def _unflattened(flat: Array, shapes: dict[str, tuple[int, ...]]) -> dict[str, Array]:
    """Cuts an optimiser's buffer into its parameters, or gives nothing if it cannot.

    The file does not say which of a user's tensors are parameters, so their names must tell.
    """
    guesses: list[Callable[[str], bool]] = [
        lambda name: not name.endswith(("running_mean", "running_var", "num_batches_tracked")),
        lambda name: "weight" in name or "bias" in name or name == "log_sd",
    ]
    for is_parameter in guesses:
        sizes = {name: math.prod(shape) for name, shape in shapes.items() if is_parameter(name)}
        starts = np.cumsum([0, *(math.ceil(size / 16) * 16 for size in sizes.values())])
        if starts[-1] == len(flat):
            return {
                name: _shaped(flat[start : start + size], shapes[name])
                for (name, size), start in zip(sizes.items(), starts[:-1], strict=True)
                if size
            }
    return {}


def _shaped(numbers: Array, shape: tuple[int, ...]) -> Array:
    if len(shape) != 4:
        return numbers.reshape(shape)
    filters, channels, height, width = shape  # which lay with channels last
    return numbers.reshape(filters, height, width, channels).transpose(0, 3, 1, 2)


class _Block:
    """Reads arrays one after another from a block in which each starts at a multiple of 64."""

    def __init__(self, content: bytes) -> None:
        self.content, self.position = content, 0

    def take(self, dtype: str, *shape: int) -> Array:
        array = np.frombuffer(self.content, dtype, math.prod(shape), self.position).reshape(shape)
        self.position += math.ceil(array.nbytes / 64) * 64
        return array.copy()


def _envs(state: Data, data: Data) -> Data:
    if "board" not in state:  # a threaded back end, which keeps only its tick
        return state
    spaces, envs = data["spaces"], data["config"]["env"]["num_envs"]
    slots, streams = envs * spaces["agents"], len(data["heads"]["stream_weights"])
    block, shown = _Block(state["board"]), {}

    def take_observations(*dtypes: str) -> None:
        for leaf in spaces["observations"]:
            dtype = "uint8" if leaf["dtype"] == "uint8" else "float32"
            dtype = "int64" if leaf["discrete"] else dtype
            if dtype in dtypes:
                shown[_name("obs", leaf)] = block.take(dtype, slots, *leaf["shape"])

    def take_actions(source: _Block) -> list[Array]:
        return [source.take(leaf["dtype"], slots, *leaf["shape"]) for leaf in spaces["actions"]]

    discrete = [leaf for leaf in spaces["actions"] if leaf["discrete"]]
    choices = sum(int(np.sum(np.subtract(leaf["high"], leaf["low"]) + 1)) for leaf in discrete)
    take_observations("float32")
    block.take("float32", slots, streams)  # reward
    block.take("bool", slots)  # terminated
    block.take("bool", slots)  # first
    take_observations("uint8", "int64")
    shown["action_mask"] = block.take("bool", slots, choices if spaces["mask"] else 0)
    shown["valid"] = block.take("bool", slots)
    block.take("bool", slots)  # guided
    take_actions(block)  # the heuristic's advice
    shown["score"], shown["episode"] = block.take("float64", slots), block.take("int64", envs)
    began, tick = block.take("int64", envs), block.take("int64", 1)
    ticks = [take_actions(_Block(content)) for content in state["actions"]]
    return {
        "tick": int(tick[0]),
        "began": began,
        "anchors": [],
        "actions": {
            _name("action", leaf): [actions[position] for actions in ticks]
            for position, leaf in enumerate(spaces["actions"])
        },
        "shown": shown,
        "streams_reported": block.take("bool", streams - 1),
    }


def _resolved(config: Data, spaces: Data) -> Data:
    algo, envs = config["algo"], config["env"]["num_envs"]
    reals, breadth = _continuous_size(spaces), _breadth(spaces)
    horizon = max(32, 2048 * breadth // envs) if algo["horizon"] == "auto" else algo["horizon"]
    gamma = 0.995 if algo["name"] == "actor_critic" else 0.993 if reals else 0.99
    by_rule = {
        "horizon": horizon,
        "gamma": math.pow(gamma, math.sqrt(breadth)),
        "minibatch": max(256, horizon * envs * spaces["agents"] // 16),
        "start_sd": min(algo.get("max_sd", 0.8), max(0.5, 0.8 / math.sqrt(max(reals, 1)))),
    }
    return {f"algo.{key}": number for key, number in by_rule.items() if algo.get(key) == "auto"}
