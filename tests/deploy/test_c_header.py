"""The C export, built and called as its user would."""

import ctypes
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import rlctl
from examples.play_onnx import entries
from rlctl.cli.export_command import show_export
from rlctl.deploy import c_header, export
from rlctl.errors import RlctlError, UsageError
from tests.deploy.runs import CARTPOLE, EAGER, EVERYTHING, PENDULUM, TAXI
from tests.deploy.test_export import ENVS
from tests.support import TESTS

pytestmark = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
STRICT = ("-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
CALLER = """
#include "{0}.h"
void act(const float *o, const unsigned char *m, float *s, float *a) {{ {0}_act(o, m, s, a); }}
int sizes[] = {{{1}_OBSERVATIONS, {1}_ACTIONS, {1}_MASK, {1}_MEMORY}};
"""


def built(name="policy", *others):
    """The header's function on NumPy arrays, and its four sizes."""
    Path("act.c").write_text(CALLER.format(name, name.upper()))
    command = ["cc", *STRICT, "-O2", "-shared", "-fPIC", "act.c", *others, "-o", "act.so", "-lm"]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(Path("act.so").resolve())
    sizes = list((ctypes.c_int * 4).in_dll(library, "sizes"))

    def act(observation, mask, memory):
        action = np.zeros(sizes[1], np.float32)
        arrays = (np.float32(observation), np.uint8(mask), memory, action)
        library.act(*(each.ctypes if each.size else None for each in arrays))
        return action

    return act, sizes


def flat(named, names):
    return np.concatenate([np.ravel(named[name]) for name in names])


@pytest.mark.parametrize("settings", [PENDULUM, TAXI, EVERYTHING])
def test_it_gives_the_policys_action_at_every_step_of_real_episodes(trained, settings):
    run, env = trained(settings), ENVS[settings]()
    rlctl.export(run, "policy.h", sample=False)
    (act, sizes), policy, text = built(), rlctl.load(run), Path("policy.h").read_text()
    assert "alloc(" not in text and not re.search(r"(?m)^ +\w+ tmp\w*\[", text)  # all are static
    seen = re.findall(r"\* observation\[.*?\]: ([^,]+),", text)
    done = re.findall(r"\* action\[.*?\]: ([^,]+),", text)
    for seed in range(3):
        policy.reset()
        (observation, info), is_over = env.reset(seed=seed), False
        memory = np.zeros(sizes[3], np.float32)
        while not is_over:
            mask = info["action_mask"] if sizes[2] else None
            action = policy.act(observation, mask, sample=False)
            got = act(flat(entries("obs", observation), seen), [] if mask is None else mask, memory)
            np.testing.assert_allclose(got, flat(entries("action", action), done), atol=1e-4)
            observation, _, terminated, truncated, info = env.step(action)
            is_over = terminated or truncated

    before, unreadable = memory.copy(), np.append(np.zeros(sizes[0] - 1), np.nan)
    assert np.isnan(act(unreadable, np.ones(sizes[2]), memory)).all() and (memory == before).all()

    if shutil.which("arm-none-eabi-gcc"):
        target = ("-mcpu=cortex-m4", "-mthumb", "-mfloat-abi=hard", "-mfpu=fpv4-sp-d16")
        subprocess.run(["arm-none-eabi-gcc", *STRICT, *target, "-Os", "-c", "act.c"], check=True)


def test_two_policies_and_two_files_link_together_and_one_samples(trained):
    rlctl.export(trained(CARTPOLE), "pole.h", sample=True)
    rlctl.export(trained((*EAGER, "env=Pendulum-v1", "algo=sac")), "arm-2.h", sample=True)
    Path("other.c").write_text('#include "pole.h"\n#include "arm-2.h"\n')
    act, sizes = built("pole", "other.c")
    actions = [act(np.zeros(4), [], np.zeros(0))[0] for _ in range(1000)]
    share = np.exp(rlctl.load(trained(CARTPOLE)).log_prob(np.zeros(4), 1))
    assert sizes == [4, 1, 0, 0] and np.mean(actions) == pytest.approx(share, abs=0.06)
    assert "arm_2_act(" in Path("arm-2.h").read_text()


def test_a_table_of_entities_passes_the_check(trained):
    settings = (*EAGER, f"env={TESTS}/nets/entities.py:Nearest", "network=attention")
    assert rlctl.export(trained(settings), "policy.h").is_checked


def test_a_header_that_disagrees_is_not_kept(trained, monkeypatch):
    body = c_header._body
    monkeypatch.setattr(c_header, "_body", lambda *given: body(*given).replace("a + b", "1 + a"))
    with pytest.raises(RlctlError, match="action differs"):
        rlctl.export(trained(PENDULUM), "policy.h")
    assert not list(Path().glob("*.h"))


def test_without_a_compiler_it_is_written_and_said_to_be_unchecked(trained, monkeypatch, capsys):
    monkeypatch.setattr(export, "find_compiler", lambda: None)
    for _ in range(2):
        show_export(trained(CARTPOLE), Path("policy.h"))
    said = " ".join(capsys.readouterr().out.split())
    assert "observation[0..3]: obs" in said
    assert "no C compiler" in said and "replaced a file that held the greedy policy" in said


def test_names_stay_inside_their_comment_and_a_file_must_begin_with_a_letter(trained):
    assert c_header._as_comment("a*/b/*\nç??/") == r"a* /b/ *\n\xe7? ?/"
    with pytest.raises(UsageError, match="must begin with a letter"):
        rlctl.export(trained(CARTPOLE), "2d.h")
