"""Shares a PettingZoo env's agents out among policies, as `env.policies` says."""

from collections import Counter
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from rlctl.envs.settings import EnvSettings
from rlctl.envs.spaces import Spaces, as_policy_name, shared_name, stem_of
from rlctl.errors import UsageError, suggestion


def group_agents(by_agent: Mapping[str, Spaces], settings: EnvSettings) -> tuple[Spaces, ...]:
    """The spaces of each policy, with its name and its agents."""
    if settings.policies == "auto":
        groups = _by_spaces(by_agent)
    else:
        groups = {
            name: list(map(str, agents if isinstance(agents, list) else [agents]))
            for name, agents in settings.policies.items()
        }
        _check_each_is_named_once(groups, list(by_agent))
    for name, (first, *others) in groups.items():
        for agent in others:
            if difference := by_agent[first].difference_from(by_agent[agent], f"agent {first}"):
                raise UsageError(
                    f"env.policies.{name} needs agents with the same spaces, but for {agent}, "
                    f"{difference}. Give it a policy of its own."
                )
    return tuple(
        replace(by_agent[agents[0]], policy=name, agents=len(agents), agent_names=tuple(agents))
        for name, agents in groups.items()
    )


def _by_spaces(by_agent: Mapping[str, Spaces]) -> dict[str, list[str]]:
    """Groups the agents that have the same spaces, and names each group."""
    groups: list[list[str]] = []
    for agent, spaces in by_agent.items():
        alike = [each for each in groups if not by_agent[each[0]].difference_from(spaces, "")]
        if alike:
            alike[0].append(agent)
        else:
            groups.append([agent])
    if len(groups) == 1:
        return {shared_name(groups[0]): groups[0]}
    names = ["_".join(dict.fromkeys(map(stem_of, agents))) for agents in groups]
    if len(set(names)) < len(names) or "" in names:  # as for an unlike agent_0 and agent_1
        names = [as_policy_name(agents[0]) for agents in groups]
    return dict(zip(names, groups, strict=True))


def _check_each_is_named_once(groups: Mapping[str, list[str]], known: Sequence[str]) -> None:
    counts = Counter(agent for agents in groups.values() for agent in agents)
    if unknown := [agent for agent in counts if agent not in known]:
        raise UsageError(
            f"env.policies: the env has no agent {unknown[0]}. {suggestion(unknown[0], known)}"
        )
    if repeated := [agent for agent, count in counts.items() if count > 1]:
        raise UsageError(f"env.policies names {repeated[0]} twice. Give each agent one policy.")
    if left_out := [agent for agent in known if agent not in counts]:
        raise UsageError(f"env.policies leaves out {', '.join(left_out)}. Give each a policy.")
    if empty := [name for name, agents in groups.items() if not agents]:
        raise UsageError(f"env.policies.{empty[0]} has no agents. Leave it out.")
