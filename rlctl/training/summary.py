"""The start-up summary, and the notices about an env that come during training."""

from collections import defaultdict
from pathlib import Path

import numpy as np

from rlctl.algos.sac import Sac
from rlctl.envs.check.competition import sum_to_zero
from rlctl.envs.spaces import Leaf
from rlctl.errors import suggestion
from rlctl.schema import flattened
from rlctl.storage.checkpoint import Resolved
from rlctl.training.deadline import NO_LIMIT
from rlctl.training.learner import Learner
from rlctl.training.policy_learner import PolicyLearner
from rlctl.training.rules import RULES

MASK_SOURCES = {
    "observation": 'from the observation\'s "action_mask"',
    "info": 'from info["action_mask"]',
    "method": "from action_masks()",
    None: "none",
}
ROLES = {"both": "", "actor": ", for the actor only", "critic": ", for the critic only"}
REPEATS = {
    True: "follow from their seeds",
    False: (
        "depend on more than their seeds, so a resume starts new ones and evaluations may vary "
        "(to mend that, call super().reset(seed=seed) and draw from self.np_random)"
    ),
    None: "",
}
SCORES = {  # of a competitive game, by whether the run evaluates
    True: "a rating against earlier versions, with random play at 0, since the agents compete",
    False: "the agents compete, so returns say little, and eval.every=0 leaves no rating",
}
LONG_EPISODE = 3000
DECIDED_GAMES = 14  # unrelated returns of ±1 cancel in all of them once in 16,000 times
STEPS_BEFORE_DOUBT = 10_000  # a rare reward may need a while to show
SLOW_STEP, PATIENCE = 0.002, 10  # seconds in the env: for each step, and in all before a word
TRY_SAC = (
    "This env makes under 500 steps a second, so the run mostly waits for it. algo=sac often needs "
    "several times fewer steps than PPO: try algo=sac algo.updates_per_step=1."
)
OFF_AT_0 = ("_pull", "_decay")


def summarise(learner: Learner, folder: Path, resumed_at: int | None = None) -> dict[str, str]:
    settings, findings, policies = learner.settings, learner.findings, learner.policies
    streams = [f"{name} x {each.weight:g}" for name, each in settings.env.all_streams.items()]
    guide = f"{settings.env.heuristic}, in {settings.env.heuristic_chance:.0%} of episodes"
    summary = {
        "env": f"{settings.env.id}, {learner.envs.description}",
        "episodes": REPEATS[findings.repeats],
        "instances": findings.choice,
        "agents": _agents(learner),
        "score": SCORES[settings.eval.every != 0] if learner.competitive else "",
    }
    for name, policy in policies.items():
        prefix = f"{name} " if len(policies) > 1 else ""
        summary |= {prefix + key: text for key, text in _described(policy, learner).items()}
    own = policies[findings.policies[0].policy].resolved if len(policies) == 1 else {}
    summary |= {
        "evaluates": " ".join(f"{k}={v}" for k, v in flattened(settings.eval.env, "env.").items()),
        "rewards": " + ".join(streams) if len(streams) > 1 else "",
        "heuristic": guide if settings.env.heuristic else "",
        "chose": _chosen(learner.resolved | own),
        "runs on": learner.arithmetic,
        "folder": str(folder),
        "resumes": "" if resumed_at is None else f"from step {resumed_at:,}",
    }
    return {name: text for name, text in summary.items() if text}


def _agents(learner: Learner) -> str:
    first, *others = policies = learner.findings.policies
    count = f"{learner.findings.agents}{' that take turns' if first.takes_turns else ''}"
    if others:
        teams = (f"{spaces.policy} ({', '.join(spaces.agent_names)})" for spaces in policies)
        return f"{count}, with the policies {' and '.join(teams)}"
    return f"{count}, which share the policy {first.policy}" if first.agents > 1 else ""


def _described(policy: PolicyLearner, learner: Learner) -> dict[str, str]:
    spaces, model, network = policy.spaces, policy.model, learner.settings.network
    entries = [
        f"{_entry(leaf)} ({reader.description}{ROLES[leaf.role]})"
        for leaf, reader in zip(spaces.observations, model.inputs.readers, strict=True)
    ]
    layers = [
        model.design.body,
        f"{model.hidden} {network.activation}" if model.hidden else "",
        f"LSTM {network.memory}" if network.memory else "",
        "shared by actor and critic" if model.design.shared else "",
        f"{sum(parameter.numel() for parameter in model.parameters()):,} weights",
    ]
    is_simulators = spaces.mask and learner.findings.is_simulator
    masks = "from the simulator" if is_simulators else MASK_SOURCES[spaces.mask]
    lines = {
        "sees": "; ".join(entries),
        "left out": ", ".join(spaces.left_out),
        "does": "; ".join(map(_entry, spaces.actions)),
        "masks": masks if spaces.branches else "",
        "learns": f"{learner.settings.algo_name}, {', '.join(filter(None, layers))}",
        "rules": ", ".join(_rules_in_use(policy, learner)) or "none",
    }
    return lines | {"chose": _chosen(policy.resolved)} if len(learner.policies) > 1 else lines


def _rules_in_use(policy: PolicyLearner, learner: Learner) -> list[str]:
    settings = flattened(learner.settings.with_numbers(learner.resolved).as_data())
    settings["algo.weight_decay"] = getattr(policy.algorithm.settings, "weight_decay", 0)
    return [rule.name for rule in RULES if rule.is_in_use(settings, policy.spaces.continuous_size)]


def _chosen(resolved: Resolved) -> str:
    """It leaves out the numbers that only say that something is off."""
    in_use = {
        k: v for k, v in resolved.items() if v != NO_LIMIT and (v or not k.endswith(OFF_AT_0))
    }
    notes = {"algo.gamma": " (less if the time limit turns out short)"}
    return " ".join(f"{key}={_typed(each)}{notes.get(key, '')}" for key, each in in_use.items())


def env_warnings(learner: Learner) -> list[str]:
    """Notices of a slow env, endless episodes, streams that no `info` held, a missed contest."""
    envs, notices = learner.envs, [TRY_SAC] if _would_gain_from_replay(learner) else []
    if learner.step < min(STEPS_BEFORE_DOUBT, learner.settings.budget):
        return notices
    windows = [policy.episodes for policy in learner.policies.values()]
    ticks = learner.step / (envs.buffers.num_envs * learner.findings.actions_per_tick)
    if not any(window.count for window in windows) and ticks > LONG_EPISODE:
        notices.append("No episode has ended yet. If none can, set a time limit: env.max_steps=500")
    for name, reported in zip(envs.streams[1:], envs.buffers.reported.tolist(), strict=True):
        if not reported:
            known = {key for each in windows for episode in each.recent for key in episode.info}
            hint = suggestion(name, known) if known else "Check its spelling."
            notices.append(f"env.streams.{name} has not been in the env's info so far. {hint}")
    if not learner.competitive and "env.competitive" in learner.resolved and _is_zero_sum(learner):
        notices.append(
            "The agents' returns cancel out, which random games did not show. For a score that "
            "means something, train with env.competitive=true."
        )
    return notices


def _would_gain_from_replay(learner: Learner) -> bool:
    settings, seconds = learner.settings, learner.env_seconds
    if settings.algo_name != "ppo" or seconds < max(PATIENCE, SLOW_STEP * learner.step):
        return False
    return not any(Sac.obstacle(each, settings.network) for each in learner.findings.policies)


def _is_zero_sum(learner: Learner) -> bool:
    """Whether enough recent games were decided, and the returns of each of them sum to zero."""
    games = defaultdict(list)
    for policy in learner.policies.values():
        for episode in policy.episodes.recent:
            games[learner.envs.index_of(episode)].append(episode.score)
    decided = [
        each for each in games.values() if len(each) == learner.findings.agents and any(each)
    ]
    return len(decided) >= DECIDED_GAMES and sum_to_zero(np.array(decided))


def _entry(leaf: Leaf) -> str:
    return f"{leaf.key}: {leaf}" if leaf.path else str(leaf)


def _typed(value: float) -> str:
    """A setting's value as it would be typed."""
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower()
