"""Compiles an exported C header and runs it, so that it can be checked against the policy."""

import shutil
import subprocess
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from rlctl.deploy.export_check import ExportedFunction
from rlctl.deploy.flat_policy import FlatPolicy
from rlctl.envs.spaces import MASK_KEY, Array, Leaf
from rlctl.errors import RlctlError

COMPILERS = ("cc", "gcc", "clang")
# It reads rows of floats, each an observation, a mask and a memory, and writes actions and memory.
MAIN = """\
#include <stdio.h>
#include "policy.h"

int main(void) {{
    static float row[{NAME}_OBSERVATIONS + {NAME}_MASK + {NAME}_MEMORY], action[{NAME}_ACTIONS];
    static unsigned char mask[{NAME}_MASK + 1];
    float *memory = row + {NAME}_OBSERVATIONS + {NAME}_MASK;
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
    while (fread(row, sizeof row, 1, in)) {{
        for (long i = 0; i < {NAME}_MASK; ++i) mask[i] = row[{NAME}_OBSERVATIONS + i] != 0;
        {name}_act(row, mask, memory, action);
        fwrite(action, sizeof action, 1, out);
        fwrite(memory, sizeof(float), {NAME}_MEMORY, out);
    }}
    return fclose(out);
}}
"""


def find_compiler() -> str | None:
    """The first that runs. Without its developer tools, macOS has a `cc` that only fails."""
    for path in filter(None, map(shutil.which, COMPILERS)):
        if subprocess.run([path, "--version"], capture_output=True, check=False).returncode == 0:
            return path
    return None


def compiled(
    compiler: str, header: Path, name: str, flat: FlatPolicy, scratch: Path
) -> ExportedFunction:
    """Builds a program around the header, in the `scratch` folder."""
    shutil.copyfile(header, scratch / "policy.h")
    (scratch / "main.c").write_text(MAIN.format(name=name, NAME=name.upper()))
    _call([compiler, "-std=c99", "-O1", "main.c", "-o", "main", "-lm"], scratch)
    spaces = flat.spaces

    def run(inputs: Mapping[str, Array]) -> dict[str, Array]:
        names = [*(leaf.name("obs") for leaf in spaces.for_actor), MASK_KEY, "memory"]
        columns = [inputs[key].reshape(len(inputs[key]), -1) for key in names if key in inputs]
        np.hstack(columns, dtype=np.float32, casting="unsafe").tofile(scratch / "in")
        _call([str(scratch / "main")], scratch)
        table = np.fromfile(scratch / "out", np.float32).reshape(len(columns[0]), -1)
        *parts, memory = np.hsplit(table, np.cumsum([leaf.size for leaf in spaces.actions]))
        actions = zip(spaces.actions, parts, strict=True)
        return {leaf.name("action"): _in_space(leaf, part) for leaf, part in actions} | {
            "next_memory": memory
        }

    return run


def _in_space(leaf: Leaf, floats: Array) -> Array:
    """The action in its own shape and dtype. The float nearest to a bound stands for that bound."""
    values = floats.astype(np.float64)
    with np.errstate(over="ignore"):
        for bound in map(np.array, (leaf.low, leaf.high)):
            values = np.where(floats == bound.astype(np.float32), bound, values)
    return values.astype(leaf.dtype).reshape(-1, *leaf.shape)


def _call(command: list[str], folder: Path) -> None:
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    if ended.returncode:
        raise RlctlError(
            f"The C header failed its check, so no file was kept. {' '.join(command)} ended with "
            f"status {ended.returncode}:\n{ended.stderr[-2000:]}"
        )
