"""The start-up summary, and the notices about an env that come during training."""

from pathlib import Path

from rlctl.envs.spaces import Leaf
from rlctl.errors import suggestion
from rlctl.training.learner import Learner

MASK_SOURCES = {
    "observation": 'from the observation\'s "action_mask"',
    "info": 'from info["action_mask"]',
    "method": "from action_masks()",
    None: "none",
}
ROLES = {"both": "", "actor": ", for the actor only", "critic": ", for the critic only"}
REPEATS = {
    True: "follow from their seeds",
    False: "depend on more than their seeds, so a resume starts new ones and evaluations vary",
    None: "",
}
LONG_EPISODE = 3000
STEPS_BEFORE_DOUBT = 10_000  # a rare reward may need a while to show


def summarise(learner: Learner, folder: Path, resumed_at: int | None = None) -> dict[str, str]:
    settings, spaces, model = learner.settings, learner.spaces, learner.model
    entries = [
        f"{_entry(leaf)} ({reader.description}{ROLES[leaf.role]})"
        for leaf, reader in zip(spaces.observations, model.inputs.readers, strict=True)
    ]
    network = settings.network
    layers = [
        f"{model.hidden} {network.activation}" if model.hidden else "",
        f"LSTM {network.memory}" if network.memory else "",
        "shared by actor and critic" if model.design.shared else "",
        f"{sum(parameter.numel() for parameter in model.parameters()):,} weights",
    ]
    chosen = [f"{key}={_typed(number)}" for key, number in learner.resolved.items()]
    if "algo.gamma" in learner.resolved:
        chosen.append("(a short time limit lowers gamma)")
    streams = [f"{name} x {each.weight:g}" for name, each in settings.env.all_streams.items()]
    guide = f"{settings.env.heuristic}, in {settings.env.heuristic_chance:.0%} of episodes"
    is_simulators = spaces.mask and learner.findings.is_simulator
    masks = "from the simulator" if is_simulators else MASK_SOURCES[spaces.mask]
    summary = {
        "env": f"{settings.env.id}, {learner.envs.description}",
        "episodes": REPEATS[learner.findings.repeats],
        "instances": learner.findings.choice,
        "agents": f"{spaces.agents}, which share the policy {spaces.policy}"
        if spaces.agents > 1
        else "",
        "sees": "; ".join(entries),
        "left out": ", ".join(spaces.left_out),
        "does": "; ".join(map(_entry, spaces.actions)),
        "masks": masks if spaces.branches else "",
        "rewards": " + ".join(streams) if len(streams) > 1 else "",
        "heuristic": guide if settings.env.heuristic else "",
        "learns": f"{settings.algo_name}, {', '.join(filter(None, layers))}",
        "chose": " ".join(chosen),
        "runs on": learner.arithmetic,
        "folder": str(folder),
        "resumes": "" if resumed_at is None else f"from step {resumed_at:,}",
    }
    return {name: text for name, text in summary.items() if text}


def doubts(learner: Learner) -> list[str]:
    """Notices of episodes that never end, and of reward streams that no `info` has held."""
    if learner.step < min(STEPS_BEFORE_DOUBT, learner.settings.budget):
        return []
    envs, notices = learner.envs, []
    if not learner.episodes.count and learner.step > LONG_EPISODE * envs.buffers.slots:
        notices.append("No episode has ended yet. If none can, set a time limit: env.max_steps=500")
    for name, reported in zip(envs.streams[1:], envs.buffers.reported.tolist(), strict=True):
        if not reported:
            known = {key for episode in learner.episodes.recent for key in episode.info}
            hint = suggestion(name, known) if known else "Check its spelling."
            notices.append(f"env.streams.{name} has not been in the env's info so far. {hint}")
    return notices


def _entry(leaf: Leaf) -> str:
    return f"{leaf.key}: {leaf}" if leaf.path else str(leaf)


def _typed(value: float) -> str:
    """A setting's value as it would be typed."""
    return f"{value:.6g}" if isinstance(value, float) else str(value).lower()
