"""Decides which observation entries only the critic sees."""

import dataclasses
from collections.abc import Mapping

from msgspec.structs import replace

from rlctl.envs.check.findings import Findings
from rlctl.envs.spaces import Leaf, Role, Spaces
from rlctl.errors import UsageError, suggestion
from rlctl.nets.settings import NetworkSettings
from rlctl.storage.checkpoint import SavedPolicy

CRITICS_NAMES = ("critic", "privileged_state")


def with_roles(
    findings: Findings, network: NetworkSettings, trained: Mapping[str, SavedPolicy]
) -> Findings:
    """Adds `network.critic_only` to the env's own roles. Under `auto`, `trained` ones stand."""
    policies = []
    for spaces in findings.policies:
        saved = trained.get(spaces.policy)
        own = network_for(spaces, findings, network)
        policies.append(_with_critic_only(spaces, findings, own, saved.spaces if saved else None))
    return dataclasses.replace(findings, policies=tuple(policies))


def network_for(spaces: Spaces, findings: Findings, network: NetworkSettings) -> NetworkSettings:
    """The settings without the entries that only other policies observe."""

    def applies(name: str) -> bool:
        is_anyones = any(each.leaves_named(name) for each in findings.policies)
        return bool(spaces.leaves_named(name)) or not is_anyones

    encoders = {name: encoder for name, encoder in network.encoders.items() if applies(name)}
    if network.critic_only == "auto":
        return replace(network, encoders=encoders)
    return replace(network, encoders=encoders, critic_only=[*filter(applies, network.critic_only)])


def _with_critic_only(
    spaces: Spaces, findings: Findings, network: NetworkSettings, trained: Spaces | None
) -> Spaces:
    roles: dict[str, Role] = {leaf.key: leaf.role for leaf in spaces.observations}
    if network.critic_only != "auto":
        hidden = [leaf for name in network.critic_only for leaf in _named(spaces, name)]
    elif trained:
        return spaces.with_roles({leaf.key: leaf.role for leaf in trained.observations})
    elif len(findings.flattened) > 1 and (merged := set(findings.flattened) & set(CRITICS_NAMES)):
        raise UsageError(
            f"FlattenObservation would show the entry {min(merged)} to the actor. Remove that "
            "wrapper, since rlctl reads a Dict as it is, or set 'network.critic_only=[]'."
        )
    else:
        hidden = [leaf for leaf in spaces.for_actor if set(leaf.path) & set(CRITICS_NAMES)]
    if set(hidden) >= set(spaces.for_actor):
        if network.critic_only == "auto":
            return spaces
        raise UsageError("network.critic_only leaves the actor no observation entry.")
    return spaces.with_roles(roles | {leaf.key: "critic" for leaf in hidden})


def _named(spaces: Spaces, name: str) -> list[Leaf]:
    leaves = spaces.leaves_named(name)
    if not leaves:
        keys = [leaf.key for leaf in spaces.observations if leaf.path]
        hint = suggestion(name, keys) if keys else "It is a single array."
        raise UsageError(f"network.critic_only: the observation has no entry {name}. {hint}")
    return leaves
