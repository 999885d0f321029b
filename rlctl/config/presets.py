"""Where the packaged and the user's config files are, and what they offer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from rlctl.errors import UsageError
from rlctl.imports import require
from rlctl.schema import flattened

GROUPS = ("algo", "network", "env", "experiment")
PLUGINS = {
    "joblib": "hydra_joblib_launcher",
    "submitit": "hydra_submitit_launcher",
    "optuna": "hydra_optuna_sweeper",
}
_PACKAGE = Path(__file__).parents[1]
# A wheel holds conf/ inside the package; a checkout holds it beside.
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"


def options(group: str, folders: Sequence[Path]) -> list[str]:
    files = (
        (folder / group, file) for folder in folders for file in (folder / group).rglob("*.yaml")
    )
    names = (file.relative_to(root).with_suffix("").as_posix() for root, file in files)
    return sorted(name for name in names if name != "_own")


def check_user_folder(folder: Path) -> None:
    """Refuses the files that Hydra would pass over in silence."""
    if folder.resolve() == CONF.resolve():
        return
    for group in GROUPS:
        if misnamed := sorted((folder / group).glob("*.yml")):
            raise UsageError(f"Hydra reads only .yaml files. Rename {misnamed[0]}.")
        if shadowed := sorted(set(options(group, [folder])) & set(options(group, [CONF]))):
            name = shadowed[0]
            raise UsageError(
                f"{folder / group / name}.yaml has the name of a packaged preset, so Hydra would "
                "ignore it. Rename it."
            )


def check_plugin(name: str) -> None:
    """Names the extra that a launcher or sweeper comes with, if it is missing."""
    extra = name.partition("_")[0]
    if extra in PLUGINS:
        require(f"hydra_plugins.{PLUGINS[extra]}", extra=extra, purpose=name)


def known_keys() -> dict[str, str | None]:
    """Every dotted key, with an algorithm that has it if not all do."""

    def read(file: Path) -> Any:
        return yaml.safe_load(file.read_bytes())

    keys: dict[str, str | None] = {}
    for name in reversed(options("algo", [CONF])):
        preset = read(CONF / "algo" / f"{name}.yaml")
        keys |= dict.fromkeys(flattened({"algo": preset.get("algo", preset)}), name)
    common = {
        key: value
        for key, value in read(CONF / "config.yaml").items()
        if key not in ("hydra", "defaults")
    }
    return keys | dict.fromkeys([*flattened(common), *GROUPS])
