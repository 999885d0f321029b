"""A call leaves its process as it found it, and does not depend on how it found it."""

import json
import logging
import multiprocessing
import os
import pickle
import random
import re
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from threadpoolctl import threadpool_info

import rlctl
from tests.api.tasks import SMALL, STEPS, Aim, GlobalAim
from tests.support import ROOT, TESTS, same_weights


def train(env, path, overrides=None, **options):
    overrides = SMALL | (overrides or {})
    return rlctl.train(env, steps=STEPS, path=path, overrides=overrides, progress=False, **options)


def host_state():
    return {
        "python": random.getstate(),
        "numpy": pickle.dumps(np.random.get_state()),  # noqa: NPY002
        "torch": torch.get_rng_state().tolist(),
        "threads": torch.get_num_threads(),
        "blas": next(p["num_threads"] for p in threadpool_info() if p["user_api"] == "blas"),
        "dtype": torch.get_default_dtype(),
        "gradients": torch.is_grad_enabled(),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "start method": multiprocessing.get_start_method(allow_none=True),
        "path": list(sys.path),
        "arguments": list(sys.argv),
        "main": sys.modules["__main__"],
        "folder": os.getcwd(),
        "logging": logging.root.manager.disable,
    }


def draw():
    return random.random(), np.random.random(), torch.rand(1).item()  # noqa: NPY002


def seed_all():
    random.seed(5)
    np.random.seed(5)  # noqa: NPY002
    torch.manual_seed(5)


@pytest.fixture
def unusual_host():
    threads, method = torch.get_num_threads(), multiprocessing.get_start_method(allow_none=True)
    handler = signal.signal(signal.SIGTERM, lambda *_: None)
    torch.set_num_threads(3)
    multiprocessing.set_start_method(None, force=True)
    logging.disable(logging.DEBUG)
    yield
    logging.disable(logging.NOTSET)
    multiprocessing.set_start_method(method, force=True)
    torch.set_num_threads(threads)
    signal.signal(signal.SIGTERM, handler)


def test_no_call_changes_the_process(unusual_host):
    Path("own").mkdir()
    env = f"{shutil.copy(TESTS / 'api' / 'tasks.py', 'own/hosted_task.py')}:GlobalAim"
    calls = {
        "train": lambda: train(env, "run", {"env.workers": 1}),
        "resume": lambda: rlctl.resume("run", overrides={"steps": 128, "env.workers": 0}),
        "evaluate": lambda: rlctl.evaluate("run", 2),
        "act": lambda: rlctl.load("run").act(np.float32([0]), sample=True),
        "export": lambda: rlctl.export("run", "policy.pt2"),
    }
    before = host_state()
    for name, call in calls.items():
        call()
        assert [key for key, value in host_state().items() if value != before[key]] == [], name


def test_ctrl_c_saves_and_comes_out_as_keyboard_interrupt(unusual_host):
    before = host_state()
    with pytest.raises(KeyboardInterrupt):
        train(Aim, "run", callback=lambda _: signal.raise_signal(signal.SIGINT))
    assert host_state() == before
    assert rlctl.load("run").step == 16


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_the_hosts_torch_modes_do_not_reach_the_run(mode):
    torch.set_default_dtype(torch.float64)
    try:
        with mode():
            run = train(Aim, "run")
            assert torch.get_default_dtype() == torch.float64 and not torch.is_grad_enabled()
    finally:
        torch.set_default_dtype(torch.float32)
    assert same_weights(run.path, train(Aim, "usual").path)


def test_a_callback_draws_from_the_hosts_generators_and_not_the_runs():
    seed_all()
    expected, drawn = [draw() for _ in range(7)], []
    seed_all()
    run = train(GlobalAim, "run", callback=lambda _: drawn.append(draw()))
    assert same_weights(run.path, train(GlobalAim, "usual").path)
    assert [*drawn, draw()] == expected


def test_a_thread_can_train():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(train, Aim, "run").result().last_row["step"] == STEPS


def run_script(text):
    """Runs `text` after the definitions of tasks.py, and returns the lines that it printed."""
    Path("script.py").write_text((TESTS / "api" / "tasks.py").read_text() + text)
    ended = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert ended.returncode == 0, ended.stderr
    return ended.stdout.splitlines()


UNGUARDED = """
import os
import rlctl

print("started", flush=True)
HOST = os.getpid()

class Telling(Aim):
    def step(self, action):
        *rest, _ = super().step(action)
        return *rest, {"in_worker": float(os.getpid() != HOST)}

for workers in (0, 2):
    overrides = SMALL | {"env.workers": workers}
    run = rlctl.train(Telling, steps=STEPS, path=str(workers), overrides=overrides, progress=False)
    print(run.last_row["info/in_worker"] > 0)
"""


def test_a_script_needs_no_main_guard_for_workers():
    assert run_script(UNGUARDED) == ["started", "False", "True"]
    assert same_weights(Path("0"), Path("2"))


HYDRA_APP = """
import argparse, json
argparse.ArgumentParser._check_help = lambda *_: None  # Hydra 1.3 fails this on Python 3.14
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from omegaconf import OmegaConf
import rlctl

def train(path):
    rlctl.train(Aim, steps=STEPS, path=path, overrides=SMALL, progress=False)

def state():
    return {
        "job": HydraConfig.get().job.name,
        "now": OmegaConf.create({"now": "${now:}"}).now,
        "composed": OmegaConf.to_container(hydra.compose("config")),
        "version": str(hydra.version.getbase()),
    }

train("before")
assert not HydraConfig.initialized() and not OmegaConf.has_resolver("hydra")
ConfigStore.instance().store("config", {"own": 1})

@hydra.main(None, "config", version_base="1.2")
def main(config):
    OmegaConf.register_new_resolver("now", lambda: "mine", replace=True)
    print(json.dumps(state()))
    train("within")
    print(json.dumps(state()))

main()
"""


def test_a_hydra_app_keeps_its_own_hydra():
    before, after = map(json.loads, run_script(HYDRA_APP))
    own = {"job": "script", "now": "mine", "composed": {"own": 1}, "version": "1.2"}
    assert before == after == own
    assert same_weights(Path("before"), Path("within"))


def test_one_file_uses_hydras_private_api():
    private = re.compile(
        r"\b(hydra|omegaconf)(\.\w+)*(\.| import )_(?!target_)[a-z]|\._(instances|resolvers)"
    )
    users = [file for file in (ROOT / "rlctl").rglob("*.py") if private.search(file.read_text())]
    assert users == [ROOT / "rlctl" / "config" / "hydra_internals.py"]


def test_importing_rlctl_loads_neither_torch_nor_hydra():
    text = (
        "\nimport sys, rlctl\nprint({'torch', 'hydra'} & set(sys.modules), 'train' in dir(rlctl))"
    )
    assert run_script(text) == ["set() True"]
