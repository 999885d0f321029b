"""Splits the command line of `rlctl train` into Hydra's flags and the overrides."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from rlctl.config import presets
from rlctl.errors import UsageError, suggestion

SHORT_FLAGS = {
    "-m": "--multirun",
    "-r": "--run",
    "-c": "--cfg",
    "-p": "--package",
    "-i": "--info",
    "-cd": "--config-dir",
    "-cp": "--config-path",
    "-cn": "--config-name",
}
FLAGS_WITH_VALUES = ("--cfg", "--package", "--config-dir", "--config-path", "--config-name")
QUESTIONS = ("--cfg", "--info", "--hydra-help", "--version")
FLAGS = {*SHORT_FLAGS.values(), *QUESTIONS, "--resolve"}
INFO_TOPICS = ("all", "config", "defaults", "defaults-tree", "plugins", "searchpath")


class Arguments(NamedTuple):
    flags: dict[str, str]  # by their long names; "" for one with no value
    overrides: list[str]  # as typed

    @property
    def is_question(self) -> bool:
        """Whether Hydra is only to print something, as with --cfg."""
        return any(flag in self.flags for flag in QUESTIONS)

    @property
    def folders(self) -> list[Path]:
        """Where config files are looked for, in order."""
        main, extra = self.flags.get("--config-path", presets.CONF), self.flags.get("--config-dir")
        return [Path(main), *([Path(extra)] if extra else [])]


def read_arguments(typed: Sequence[str]) -> Arguments:
    """Splits flags from overrides. Unlike Hydra's parser, it takes them in any order."""
    flags, overrides, words = {}, [], list(typed)
    while words:
        word = words.pop(0)
        if not word.startswith("-"):
            overrides.append(word)
            continue
        flag, equals, value = word.partition("=")
        flag = SHORT_FLAGS.get(flag, flag)
        if flag not in FLAGS:
            raise _unknown_flag(flag)
        has_topic = flag == "--info" and words and words[0] in INFO_TOPICS
        if not equals and words and (flag in FLAGS_WITH_VALUES or has_topic):
            value = words.pop(0)
        if flag in FLAGS_WITH_VALUES and not value:
            raise UsageError(f"{flag} needs a value.")
        if flag in ("--config-dir", "--config-path"):
            if flag in flags:
                raise UsageError(f"Give {flag} once: Hydra reads one such folder.")
            value = str(Path(value).expanduser().resolve())
        flags[flag] = value
    _check_flags(flags)
    return Arguments(flags, overrides)


def _unknown_flag(flag: str) -> UsageError:
    key = flag.lstrip("-").replace("-", "_")
    if key in presets.known_keys():
        return UsageError(f"There is no flag {flag}. Write a setting as {key}=VALUE.")
    return UsageError(f"There is no flag {flag}. {suggestion(flag, FLAGS)}")


def _check_flags(flags: dict[str, str]) -> None:
    if flags.get("--cfg", "job") not in ("job", "hydra", "all"):
        raise UsageError("--cfg takes job, hydra or all, as in: rlctl train --cfg job")
    modes = [flag for flag in ("--run", "--multirun", "--cfg", "--info") if flag in flags]
    if len(modes) > 1:
        raise UsageError(f"{' and '.join(modes)} do not go together. Leave one out.")
    for flag in ("--resolve", "--package"):
        if flag in flags and "--cfg" not in flags:
            raise UsageError(f"{flag} goes with --cfg job.")
    for flag in {"--config-dir", "--config-path"} & flags.keys():
        if not Path(flags[flag]).is_dir():
            raise UsageError(f"There is no config folder {flags[flag]}.")
    if "--config-dir" in flags:
        presets.check_user_folder(Path(flags["--config-dir"]))
