"""The size of a policy that is exported to C, and the time that it takes for one action."""

import shutil
import subprocess
import tempfile
from pathlib import Path

import rlctl

CASES = {
    "CartPole": ("CartPole-v1", {}),
    "CartPole with memory": ("CartPole-v1", {"network.memory": 64}),
    "Taxi with masks": ("Taxi-v4", {}),
    "Humanoid": ("Humanoid-v5", {}),
    "Pong": ("ALE/Pong-v5", {}),
}
CORTEX_M4 = ("arm-none-eabi-gcc", "-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-Os")
CALLER = """
#include "policy.h"
void act(const float *observation, const unsigned char *mask, float *memory, float *action) {
    policy_act(observation, mask, memory, action);
}
"""
TIMER = """
#include <stdio.h>
#include <string.h>
#include <time.h>
#include "policy.h"
float observation[POLICY_OBSERVATIONS], memory[POLICY_MEMORY + 1], action[POLICY_ACTIONS];
unsigned char mask[POLICY_MASK + 1];
int main(void) {
    void (*volatile act)(const float *, const unsigned char *, float *, float *) = policy_act;
    long calls = 0;
    memset(mask, 1, sizeof mask);
    for (; clock() < CLOCKS_PER_SEC; calls += 100)
        for (int call = 0; call < 100; call++) act(observation, mask, memory, action);
    return printf("%f", 1e6 * clock() / CLOCKS_PER_SEC / calls) < 0;
}
"""


def output_of(folder: Path, *command: str) -> str:
    return subprocess.run(command, cwd=folder, check=True, capture_output=True, text=True).stdout


def microseconds(folder: Path) -> float:
    (folder / "timer.c").write_text(TIMER)
    output_of(folder, "cc", "-O2", "timer.c", "-o", "timer", "-lm")
    return float(output_of(folder, "./timer"))


def sizes(folder: Path) -> str:
    """The flash and the static RAM that it takes on a Cortex-M4, without libm."""
    if not shutil.which(CORTEX_M4[0]):
        return f"{CORTEX_M4[0]} is not installed"
    (folder / "caller.c").write_text(CALLER)
    output_of(folder, *CORTEX_M4, "-c", "caller.c")
    table = output_of(folder, "arm-none-eabi-size", "caller.o")
    code, data, zeroed = map(int, table.splitlines()[1].split()[:3])
    return f"{(code + data) / 1000:,.0f} kB of flash, {(data + zeroed) / 1000:,.1f} kB of RAM"


def main() -> None:
    for name, (env, overrides) in CASES.items():
        with tempfile.TemporaryDirectory() as scratch:
            folder, overrides = Path(scratch), overrides | {"eval.every": 0}
            rlctl.train(env, steps=1, path=folder / "run", overrides=overrides, progress=False)
            rlctl.export(folder / "run", folder / "policy.h")
            print(f"{name}: {microseconds(folder):,.1f} µs, {sizes(folder)}", flush=True)


if __name__ == "__main__":
    main()
