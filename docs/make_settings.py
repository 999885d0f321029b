"""Writes settings.md from the defaults and comments in conf/. Run it after you change those."""

import textwrap
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import yaml

DOCS = Path(__file__).parent
CONF = DOCS.parent / "conf"
SECTIONS = {
    "": "The run",
    "stop": "Stopping early",
    "env": "The env",
    "network": "The network",
    "algo": "All algorithms",
    "checkpoint": "Checkpoints",
    "eval": "Evaluation",
}
ALGORITHMS = ("ppo", "sac", "ppo_cma", "actor_critic")
NOT_SETTINGS = ("defaults", "hydra", "algo.name")
INTRODUCTION = """\
<!-- make_settings.py writes this page from the comments in conf/. -->
# Settings

Every setting, with its default. Change one as `key=value` on the command line, or in `overrides`
from Python. [Commands and configuration](configuration.md) has the grammar, and
[the rules](algorithms.md#the-rules) have the formulas behind `auto`."""


class Setting(NamedTuple):
    key: str
    default: str  # as the file spells it
    explanation: str


def settings_in(file: Path) -> Iterator[Setting]:
    text = file.read_text("utf-8")
    lines = [line.strip() for line in text.splitlines()]

    def walk(mapping: yaml.Node, prefix: str) -> Iterator[Setting]:
        for name, value in mapping.value:
            key = prefix + name.value
            if key in SECTIONS:
                yield from walk(value, f"{key}.")
            elif key not in NOT_SETTINGS:
                above = reversed(lines[: name.start_mark.line])
                comments = list(takewhile(lambda line: line.startswith("#"), above))
                explanation = " ".join(line.removeprefix("# ") for line in reversed(comments))
                written = text[value.start_mark.index : value.end_mark.index].strip()
                default = ", ".join(line.strip() for line in written.splitlines())
                yield Setting(key, default, explanation)

    is_section = file.parent != CONF and not text.startswith("# @package _global_")
    return walk(yaml.compose(text), f"{file.parent.name}." if is_section else "")


def paragraph(setting: Setting) -> str:
    return f"**`{setting.key}`**: `{setting.default}`\\\n{textwrap.fill(setting.explanation, 120)}"


def page() -> str:
    parts, shared = [INTRODUCTION], list(settings_in(CONF / "config.yaml"))
    for section, title in SECTIONS.items():
        parts.append(f"## {title}")
        parts += [paragraph(each) for each in shared if each.key.rpartition(".")[0] == section]
    for name in ALGORITHMS:
        own = list(settings_in(CONF / "algo" / f"{name}.yaml"))
        parts.append(f"## `algo={name}`")
        if changed := [f"`{each.key}={each.default}`" for each in own if not each.explanation]:
            parts.append(f"It has other defaults for some shared settings: {', '.join(changed)}.")
        parts += [paragraph(each) for each in own if each.explanation]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    (DOCS / "settings.md").write_text(page(), "utf-8")
