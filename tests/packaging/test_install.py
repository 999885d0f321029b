"""The package as users get it: built, installed elsewhere, and run from an empty folder."""

import ast
import os
import re
import shlex
import subprocess
import sys
import tomllib
import venv
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.support import RLCTL, ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
# Imported only by the code that runs under the Hydra plugin that brings them.
BROUGHT_BY_PLUGINS = {"joblib", "submitit"}


def run(*command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stderr
    return result.stdout


def closure(requirements):
    """The installed distributions that pip would install for these requirements."""
    pending, seen = [(Requirement(line), "") for line in requirements], set()
    while pending:
        requirement, parents_extra = pending.pop()
        if requirement.marker and not requirement.marker.evaluate({"extra": parents_extra}):
            continue
        name = canonicalize_name(requirement.name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in seen:
                seen.add((name, extra))
                pending += [(Requirement(line), extra) for line in metadata.requires(name) or ()]
    return [metadata.distribution(name) for name in {name for name, _ in seen}]


def make_venv(folder, distributions):
    """A virtual environment with links to these distributions only. Returns its site-packages."""
    venv.create(folder, symlinks=True)
    (site,) = folder.glob("lib/python*/site-packages")
    for distribution in distributions:
        for top in {file.parts[0] for file in distribution.files} - {"..", "__pycache__"}:
            if not (site / top).is_symlink():  # distributions share a namespace package's folder
                (site / top).symlink_to(distribution.locate_file(top))
    return site


def imported_modules(file):
    """The top-level names in the file's import statements."""
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.partition(".")[0] for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield node.module.partition(".")[0]


def test_the_built_wheel_works_with_only_its_declared_dependencies(tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    site = make_venv(tmp_path / "venv", closure(PROJECT["dependencies"]))
    python, rlctl = (tmp_path / "venv" / "bin" / name for name in ("python", "rlctl"))
    empty = tmp_path / "empty"
    empty.mkdir()
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    options = {"cwd": empty, "env": variables}
    wheel = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-index", wheel, **options)

    where = "from rlctl.config.presets import CONF; print(CONF)"
    assert Path(run(python, "-c", where, **options).strip()) == site / "rlctl" / "conf"
    has_pytest = "from importlib.util import find_spec; print(bool(find_spec('pytest')))"
    assert run(python, "-c", has_pytest, **options).strip() == "False"
    run(rlctl, "train", "steps=3000", "checkpoint.path=first", **options)
    assert (empty / "first" / "checkpoints" / "best.ckpt").exists()
    assert "mean_return" in run(rlctl, "eval", "first", "--json", **options)
    assert "CartPole-v1" in run(rlctl, "report", "first", **options)


def test_every_package_that_the_code_imports_is_declared():
    """Finds what a short run does not import, and what only comes along with another package."""
    extras = [lines for name, lines in PROJECT["optional-dependencies"].items() if name != "test"]
    declared = {
        canonicalize_name(Requirement(line).name)
        for lines in (PROJECT["dependencies"], *extras)
        for line in lines
    }
    imported = {name for file in ROOT.glob("rlctl/**/*.py") for name in imported_modules(file)}
    outside = imported - sys.stdlib_module_names - {"rlctl"} - BROUGHT_BY_PLUGINS
    providers = metadata.packages_distributions()
    undeclared = [
        name
        for name in sorted(outside)
        if declared.isdisjoint(map(canonicalize_name, providers.get(name, [name])))
    ]
    assert "torch" in outside and undeclared == []


def test_the_readmes_first_commands_run(tmp_path):
    (block,) = re.findall(
        r"```sh\n(rlctl train env=Pendulum.*?)```", (ROOT / "README.md").read_text(), re.S
    )
    for line in block.splitlines():
        run(*RLCTL, *shlex.split(line, comments=True)[1:])
    assert (tmp_path / "runs" / "first" / "policy.onnx").exists()
