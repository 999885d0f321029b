"""Envs in the places where people keep them."""

import sys
from pathlib import Path

import gymnasium
import pytest

from rlctl.envs.check.probe import probe
from rlctl.envs.making import make_env
from rlctl.errors import UsageError
from tests.envs.shortcuts import TINY, env_settings, tiny

ARM = """
import gymnasium
{imports}

class Arm(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(0, 1)

    def __init__(self, joints=JOINTS):
        self.action_space = gymnasium.spaces.Discrete(joints)

def make(**kwargs):
    return Arm(**kwargs)

an_arm = Arm()
"""


@pytest.fixture(autouse=True)
def own_imports(monkeypatch, tmp_path):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    registered = set(gymnasium.registry)
    yield
    for name, module in list(sys.modules.items()):
        if str(tmp_path) in repr(getattr(module, "__dict__", {}).get("__spec__")):
            del sys.modules[name]
    for name in ("Arm-v0", "Arm-v1"):
        if name not in registered:
            gymnasium.registry.pop(name, None)


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def arm(imports="JOINTS = 7"):
    return ARM.format(imports=imports)


def made(*overrides):
    return make_env(env_settings(*overrides))


PARTS = "JOINTS = 7"
REGISTER = "import gymnasium\ngymnasium.register('Arm-v0', 'arm:Arm', max_episode_steps=9)"
PACKAGE = {"lab/__init__.py": "", "lab/parts.py": PARTS, "lab/robots/__init__.py": ""}
LAYOUTS = {
    "file": ("arm.py:Arm", {"arm.py": arm()}),
    "factory": ("arm.py:make", {"arm.py": arm()}),
    "odd path": ("my árm=[1]/arm-v2.1.py:Arm", {"my árm=[1]/arm-v2.1.py": arm()}),
    "taken name": ("random.py:Arm", {"random.py": arm()}),
    "module": ("arm:Arm", {"arm.py": arm()}),
    "dotted module": ("arm.Arm", {"arm.py": arm()}),
    "registered": ("ids:Arm-v0", {"arm.py": arm(), "ids.py": REGISTER}),
    "registered by itself": ("arm.py:Arm-v0", {"arm.py": arm() + REGISTER}),
    "sibling": (
        "lab/arm.py:Arm",
        {"lab/arm.py": arm("from parts import JOINTS"), "lab/parts.py": PARTS},
    ),
    "sibling by its folder": (
        "lab.arm:Arm",
        {"lab/arm.py": arm("from lab.parts import JOINTS"), "lab/parts.py": PARTS},
    ),
    "relative import with no __init__": (
        "lab/arm.py:Arm",
        {"lab/arm.py": arm("from .parts import JOINTS"), "lab/parts.py": PARTS},
    ),
    "package": (
        "lab.robots.arm:Arm",
        PACKAGE | {"lab/robots/arm.py": arm("from ..parts import JOINTS")},
    ),
    "package's own name": (
        "lab:Arm",
        {"lab/__init__.py": "from .arm import Arm", "lab/arm.py": arm()},
    ),
    "script in a package": (
        "lab/arm.py:Arm",
        PACKAGE | {"lab/arm.py": arm("from parts import JOINTS")},
    ),
    "package with a taken name": (
        "json/arm.py:Arm",
        {"json/__init__.py": PARTS, "json/arm.py": arm("from . import JOINTS")},
    ),
}


@pytest.mark.filterwarnings("error")  # Gymnasium warns if a file registers twice
@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_env_loads_and_does_so_from_any_folder_later(layout, monkeypatch):
    reference, files = LAYOUTS[layout]
    write(files | {"elsewhere/empty": ""})
    settings = env_settings(f"env={reference}")
    monkeypatch.chdir("elsewhere")
    assert make_env(settings).action_space.n == 7


def test_files_of_one_name_stay_apart():
    write({"a/env.py": arm("JOINTS = 2"), "b/env.py": arm("JOINTS = 3")})
    assert [made(f"env={folder}/env.py:Arm").action_space.n for folder in "aba"] == [2, 3, 2]


@pytest.mark.parametrize("target", ["'wraps.py:Tagged'", "wraps.Tagged"])
def test_wrappers_apply_in_order_and_share_the_envs_classes(target):
    wraps = """
import gymnasium, arm
class Tagged(gymnasium.Wrapper):
    def __init__(self, env, tag):
        assert isinstance(env, arm.Arm)
        super().__init__(env)
        self.tag = tag
"""
    write({"arm.py": arm(), "wraps.py": wraps})
    wrappers = f"env.wrappers=[{{_target_:{target},tag:5}},FlattenObservation]"
    env = made("env=arm.py:Arm", "env.kwargs.joints=6", wrappers)
    assert isinstance(env, gymnasium.wrappers.FlattenObservation)
    assert (env.env.tag, env.action_space.n) == (5, 6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("env=arm.py:Arn", "has no Arn. Did you mean Arm?"),
        ("env=arm.py", "env=arm.py:MyEnv"),
        ("env=arn.py:Arm", "There is no file"),
        ("env=arn:Arm", "There is no module arn"),
        ("env=./lab/arm:Arm", "Name a file as ./lab/arm.py:Name"),
        ("env=arm.py:an_arm", "Name a class or a function"),
        ("env=Cartpole-v1", "Did you mean CartPole-v1?"),
        ("env=ALE/Pnog-v5", "Did you mean ALE/Pong-v5?"),
        ("env=arm.py:Arm env.kwargs.joint=2", "Arm has no argument joint. Did you mean joints?"),
        ("env=arm.py:make env.kwargs.joint=2", "make has no argument joint"),
        ("env=Pendulum-v1 env.kwargs.gee=2", "PendulumEnv has no argument gee"),
        ("env=pong env.kwargs.dificulty=1", "Did you mean difficulty?"),
        ("env.wrappers=[TimeLimt]", "Did you mean TimeLimit?"),
        ("env.wrappers=[TimeLimit]", "TimeLimit needs max_episode_steps, set in env.wrappers"),
        ("env.wrappers=[{_target_:ClipReward,min_rewad:0}]", "Did you mean min_reward?"),
    ],
)
def test_a_misspelling_gets_one_message(overrides, message):
    write({"arm.py": arm()})
    with pytest.raises(UsageError) as error:
        made(*overrides.split())
    assert message in str(error.value)


def test_missing_and_needless_arguments_are_named():
    with pytest.raises(UsageError, match=r"Echo needs space, set in env\.kwargs"):
        made(*tiny("Echo"))
    with pytest.raises(UsageError, match="Quiz has no argument size"):
        made(*tiny("Quiz", size=1))
    with pytest.raises(UsageError, match="--video and --watch need Quiz to take render_mode"):
        make_env(env_settings(f"env={TINY}:Quiz"), render=True)


@pytest.mark.parametrize(
    ("code", "fault"),
    [("import no_such_package", ModuleNotFoundError), ("def Arm(): len(obj=1)", TypeError)],
)
def test_a_fault_in_the_users_code_keeps_its_traceback(code, fault):
    write({"arm.py": code})
    with pytest.raises(fault):
        made("env=arm.py:Arm")


@pytest.mark.parametrize(
    ("env", "package", "extra"),
    [
        ("LunarLander-v3", "Box2D", "box2d"),
        ("Hopper-v5", "mujoco", "mujoco"),
        ("pong", "ale_py", "atari"),
    ],
)
def test_a_missing_extra_gets_its_install_command(env, package, extra, monkeypatch):
    for name in [name for name in sys.modules if name.startswith(f"gymnasium.envs.{extra}")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, package, None)
    with pytest.raises(UsageError, match=rf'pip install ".\[{extra}\]"'):
        made(f"env={env}")


def test_a_file_that_imports_the_old_gym_is_told_what_to_change(monkeypatch):
    write({"arm.py": "import gym"})
    monkeypatch.setitem(sys.modules, "gym", None)
    with pytest.raises(UsageError, match="Import gymnasium in place of gym"):
        probe(env_settings("env=arm.py:Arm"))
