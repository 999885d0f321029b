"""Puts what the rules come to in the place of the settings that are `auto`.

A run stores those values, so a change of rule never changes a run that is resumed. Those that
depend on the machine are in acting/devices.py, and those for each entry in nets/readings.py.
"""

import math
from collections.abc import Mapping
from statistics import fmean

from msgspec.structs import replace

from rlctl import machine
from rlctl.algos.ppo import PpoSettings
from rlctl.algos.replay import least_rows, row_bytes
from rlctl.algos.sac import SacSettings
from rlctl.envs.check.competition import is_competitive
from rlctl.envs.check.findings import Findings
from rlctl.envs.opening import can_stagger
from rlctl.envs.spaces import Spaces
from rlctl.errors import UsageError
from rlctl.nets.actions import is_bounded
from rlctl.nets.inputs import is_image
from rlctl.nets.readings import choose_readings, own_body
from rlctl.nets.settings import Heads, Reading
from rlctl.storage.checkpoint import Checkpoint, Resolved, SavedPolicy
from rlctl.training import rules
from rlctl.training.deadline import NO_LIMIT
from rlctl.training.imitation import SD
from rlctl.training.settings import Settings

# A stored number is worked out again if a resume changes the setting that it rests on.
RESTS_ON = {"algo.minibatch": "horizon", "algo.start_sd": "max_sd"}


def resolve_for_run(settings: Settings, findings: Findings, resumed: Checkpoint | None) -> Resolved:
    """The values that take the place of the settings which all policies share, by their keys."""
    choices, algo = _Choices(resumed.resolved if resumed else {}), settings.algo_settings()
    num_envs = _num_envs(settings, findings, choices, resumed is not None)
    slots, choose = num_envs * findings.actions_per_tick, choices.choose  # the slots that act

    is_possible = can_stagger(settings.env, findings)
    choose("env.stagger", settings.env.stagger, is_possible and num_envs > 1)
    if settings.env.stagger is True and not is_possible:
        raise UsageError(
            "env.stagger=true needs single envs with a known time limit, or a batched env that can "
            "reset only some of its envs or has an episode_length_buf."
        )
    env = settings.env
    if findings.agents > 1:
        must_try = settings.env.competitive == "auto" and not resumed
        by_trial = must_try and is_competitive(settings.env, findings)
        env = replace(env, competitive=bool(choose("env.competitive", env.competitive, by_trial)))
    elif settings.env.competitive is True:
        raise UsageError("env.competitive=true needs an env with several agents.")
    is_game = all(rules.is_board_or_card_game(spaces, env) for spaces in findings.policies)
    usual_budget = NO_LIMIT if settings.stop.minutes else rules.budget(slots, is_game)
    budget = int(choose("steps", settings.steps, usual_budget))
    continuous_size = max(spaces.continuous_size for spaces in findings.policies)
    if isinstance(algo, SacSettings):
        choose("algo.horizon", algo.horizon, rules.replay_horizon(slots, algo.updates_per_step))
    else:
        choose("algo.horizon", algo.horizon, rules.horizon(slots, continuous_size, budget))
    return choices.made


def _num_envs(settings: Settings, findings: Findings, choices: "_Choices", resumes: bool) -> int:
    """The env's own number, where it leaves no choice, and else the setting's or the rule's."""
    wanted, key = settings.env.num_envs, "env.num_envs"
    num_envs = int(choices.stored.get(key, settings.env.count))
    if resumes and findings.num_envs not in (None, num_envs):
        held = f"the simulator holds {findings.num_envs}"
        reason = held if findings.is_simulator else findings.obstacle
        raise UsageError(f"The run has {num_envs} envs, but {reason}.")
    if wanted == "auto" and not resumes and _gains_from_more_envs(settings, findings):
        usual_budget = NO_LIMIT if settings.stop.minutes else rules.LEAST_BUDGET
        num_envs = rules.num_envs(usual_budget if settings.steps == "auto" else settings.budget)
    num_envs = findings.num_envs or num_envs
    if num_envs != wanted:
        choices.made[key] = num_envs
    return num_envs


def _gains_from_more_envs(settings: Settings, findings: Findings) -> bool:
    """Whether more envs would vary PPO's rollouts without enlarging them, and cost little."""
    spaces, algo = findings.policies[0], settings.algo_settings()
    has_images = any(is_image(leaf, spaces.stack, "auto") for leaf in spaces.observations)
    size = findings.profile.size if findings.profile else 0
    return (
        isinstance(algo, PpoSettings)
        and algo.horizon == "auto"
        and findings.arrangement == "together"
        and findings.agents == 1
        and not has_images
        and size * rules.MOST_ENVS < machine.ram() / 4
    )


def resolve_for_policy(
    settings: Settings, findings: Findings, spaces: Spaces, stored: Resolved
) -> Resolved:
    """The same for one policy's own. `settings` has those of the run in place already."""
    algo = settings.algo_settings()
    is_game = isinstance(algo, PpoSettings) and rules.is_board_or_card_game(spaces, settings.env)
    choices = _Choices(rules.FOR_GAMES | stored if is_game else stored)
    slots = max(1, round(settings.env.count * spaces.agents * findings.acting_share))
    choose, continuous_size = choices.choose, spaces.continuous_size
    choose("algo.lr", algo.lr, rules.LR)
    choose("algo.gae_lambda", algo.gae_lambda, rules.GAE_LAMBDA)
    choose("algo.gamma", algo.gamma, rules.largest_gamma(algo, continuous_size))
    if isinstance(algo, PpoSettings):
        choose("algo.minibatch", algo.minibatch, rules.minibatch(slots, int(algo.horizon)))
        choose("algo.epochs", algo.epochs, rules.epochs(slots))
        choose("algo.entropy", algo.entropy, rules.entropy(continuous_size))
        choose("algo.actor_rate", algo.actor_rate, rules.actor_rate(continuous_size))
        choose("algo.weight_decay", algo.weight_decay, rules.weight_decay(continuous_size))
        pull = rules.uniform_pull(is_game, findings.hides_information)
        choose("algo.uniform_pull", algo.uniform_pull, pull)
        pull = rules.REFERENCE_PULL if settings.env.competitive is True or settings.demos else 0
        choose("algo.reference_pull", algo.reference_pull, pull)
        start_sd = SD if settings.demos else rules.start_sd(continuous_size, algo.max_sd)
        choose("algo.start_sd", algo.start_sd, start_sd)
    if isinstance(algo, SacSettings):
        choose("algo.return_steps", algo.return_steps, rules.return_steps(continuous_size))
        each = row_bytes(spaces, len(settings.env.all_streams))
        least = least_rows(int(algo.horizon), slots)
        choose("algo.replay_size", algo.replay_size, rules.replay_size(each, least))
        choose("algo.start_sd", algo.start_sd, SD if settings.demos else rules.SAC_START_SD)
    return choices.made


class _Choices:
    def __init__(self, stored: Resolved) -> None:
        self.stored = stored
        self.made: Resolved = {}

    def choose(self, key: str, setting: float | str, by_rule: float) -> float:
        """The setting or, where that is `auto`, the stored value or else the rule's."""
        if isinstance(setting, str):
            self.made[key] = setting = self.stored.get(key, by_rule)
        return setting


def plain_heads(
    settings: Settings, spaces: Spaces, weights: SavedPolicy | None, same_network: bool
) -> Heads:
    """The network's design before the algorithm adjusts it. Saved weights keep their own."""
    network = settings.network
    streams = tuple(stream.weight for stream in settings.env.all_streams.values())
    if weights and same_network:
        old = weights.heads
        return Heads(
            streams,
            old.shared,
            scaled_actions=old.scaled_actions,
            body=old.body,
            hidden=old.hidden,
            inputs=old.inputs,
        )
    is_game = rules.is_board_or_card_game(spaces, settings.env)
    inputs = choose_readings(spaces, network, has_boards=is_game)
    scaled = all(leaf.discrete or is_bounded(leaf) for leaf in spaces.actions)
    if weights:
        scaled = weights.heads.scaled_actions
        inputs = {key: _kept(new, weights.heads.inputs[key]) for key, new in inputs.items()}
    leaves, body = spaces.observations, own_body(spaces, network)
    has_images = any(is_image(leaf, spaces.stack, inputs[leaf.key].encoder) for leaf in leaves)
    has_roles = any(leaf.role != "both" for leaf in leaves)
    hidden, shared = network.hidden, network.shared
    if hidden == "auto":
        encoders = [reading.encoder for reading in inputs.values()]
        hidden = [] if body else rules.hidden_layers(encoders, has_images, is_game)
    if shared == "auto":  # convolutions cost too much to run twice; dense layers learn better apart
        shared = has_images and network.critic_hidden is None and not has_roles
    if shared and has_roles:
        raise UsageError(
            "network.shared needs the actor and the critic to see the same entries, and here "
            "they do not. Leave network.shared out."
        )
    return Heads(streams, shared, scaled_actions=scaled, body=body, hidden=hidden, inputs=inputs)


def _kept(new: Reading, old: Reading) -> Reading:
    return old if (old.encoder, old.channels_last) == (new.encoder, new.channels_last) else new


def from_weights(saved: SavedPolicy) -> Resolved:
    """What `auto` comes to under `init_from`: the sd's floor must not undo a policy's precision."""
    log_sd = saved.model.get("log_sd", ())
    return {"algo.start_sd": math.exp(fmean(log_sd))} if len(log_sd) else {}


def still_valid(saved: SavedPolicy, resumed: Checkpoint, algo: Mapping[str, object]) -> Resolved:
    """The policy's stored numbers that a resume with these `algo` settings keeps."""
    before = resumed.config["algo"]
    return {
        key: number
        for key, number in saved.resolved.items()
        if key not in RESTS_ON or before.get(RESTS_ON[key]) == algo.get(RESTS_ON[key])
    }
