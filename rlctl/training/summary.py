"""What rlctl understood of the env, shown before the first step."""

from pathlib import Path

from rlctl.training.learner import Learner

MASK_SOURCES = {
    "observation": 'the observation\'s "action_mask"',
    "info": 'info["action_mask"]',
    "method": "action_masks()",
}


def summarise(learner: Learner, folder: Path) -> dict[str, str]:
    settings, spaces, model = learner.settings, learner.spaces, learner.model
    entries = [
        f"{leaf.key} {leaf} ({reader.description})".lstrip()
        for leaf, reader in zip(spaces.observations, model.inputs.readers, strict=True)
    ]
    network = settings.network
    layers = [f"{model.hidden} {network.activation}"] * bool(model.hidden)
    layers += [f"LSTM {network.memory}"] * bool(network.memory)
    layers += ["shared by actor and critic"] * model.design.shared
    layers += [f"{sum(parameter.numel() for parameter in model.parameters()):,} weights"]
    streams = [f"{name} x {each.weight:g}" for name, each in settings.env.all_streams.items()]
    summary = {
        "env": f"{settings.env.id}, {learner.envs.description}",
        "agents": f"{spaces.agents}, with one shared policy" * (spaces.agents > 1),
        "sees": "; ".join(entries),
        "left out": ", ".join(spaces.left_out),
        "does": "; ".join(f"{leaf.key} {leaf}".lstrip() for leaf in spaces.actions),
        "masks": f"from {MASK_SOURCES[spaces.mask]}" if spaces.mask else "",
        "rewards": " + ".join(streams) * (len(streams) > 1),
        "learns": f"{settings.algo_name}, {', '.join(layers)}",
        "runs on": learner.arithmetic,
        "folder": str(folder),
    }
    return {name: text for name, text in summary.items() if text}
