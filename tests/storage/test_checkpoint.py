import copy
import hashlib
import pickle
from itertools import cycle
from pathlib import Path

import msgspec
import numpy as np
import pytest
from msgspec.msgpack import Ext

from rlctl import evaluate
from rlctl.errors import RlctlError, UsageError
from rlctl.schema import flattened
from rlctl.storage import checkpoint
from rlctl.storage.checkpoint import Damaged
from rlctl.training import rules
from tests.support import only_policy, resume, train
from tests.training.tiny import SMALL, differences, newest, stopped

FILE = Path("crafted.ckpt")


@pytest.fixture
def data():
    """A checkpoint as docs/checkpoints.md says to read it, with its arrays left packed."""
    checkpoint.write(
        FILE, newest(stopped(*SMALL, "engine=eager", "steps=32", "env.max_steps=5", after=1))
    )
    content = FILE.read_bytes()
    assert content[:6] == b"rlctl\n" and content[-32:] == hashlib.sha256(content[:-32]).digest()
    return msgspec.msgpack.decode(content[6:-32])


def seal(body):
    content = b"rlctl\n" + (body if isinstance(body, bytes) else msgspec.msgpack.encode(body))
    FILE.write_bytes(content + hashlib.sha256(content).digest())
    return FILE


def packed(dtype, shape, content):
    return Ext(1, msgspec.msgpack.encode([dtype, shape, content]))


def test_the_file_is_as_documented(data):
    assert data["version"] == 2
    for name, array in only_policy(checkpoint.read(FILE)).model.items():
        stored = data["policies"]["default"]["model"][name]
        assert stored == packed(array.dtype.str, array.shape, array.tobytes())


def test_any_changed_byte_or_length_is_noticed(data):
    content = FILE.read_bytes()
    for place in [*range(8), *range(8, len(content), 97), len(content) - 1]:
        flipped = content[:place] + bytes([content[place] ^ 1]) + content[place + 1 :]
        for wrong in (flipped, content[:place], content + bytes(place + 1)):
            FILE.write_bytes(wrong)
            with pytest.raises(Damaged):
                checkpoint.read(FILE)


def test_too_new_too_old_and_damaged_are_three_messages(data):
    with pytest.raises(UsageError, match=r"too new: .* version 3, .* Upgrade rlctl"):
        checkpoint.read(seal(data | {"version": 3, "novelty": 1}))
    with pytest.raises(UsageError, match=r"too old: .* version 0"):
        checkpoint.read(seal(data | {"version": 0}))
    with pytest.raises(Damaged, match="cannot be restored"):
        checkpoint.read(seal(data | {"novelty": 1}))


def test_a_checkpoint_that_lacks_a_newer_setting_is_upgraded(data):
    del data["config"]["eval"]["mode"], data["config"]["env"]["folder"]
    assert newest(resume(seal(data))).config["eval"]["mode"] == "greedy"


def test_the_file_names_its_values_and_holds_no_raw_buffer(data):
    saved = checkpoint.read(FILE)
    assert only_policy(saved).model["actor/layer1/weight"].shape == (4, 8)
    learner = saved.training.learner
    assert learner["policies"]["default"]["algorithm"]["optimisers"][
        "mean/actor/layer1/weight"
    ].shape == (4, 8)
    assert learner["envs"]["shown"]["obs"].shape == (2, 4)
    assert not any(isinstance(value, bytes) for value in flattened(learner).values())


def test_a_resumed_run_keeps_what_auto_came_to_when_a_rule_changes(monkeypatch):
    overrides = ("env=Pendulum-v1", "steps=6000", "engine=eager", "algo.epochs=1")
    unbroken, run = train(*overrides), stopped(*overrides, after=1)
    assert newest(run).resolved | only_policy(newest(run)).resolved == {
        "algo.horizon": 128,
        "algo.lr": 0.001,
        "algo.gamma": 0.993,
        "algo.gae_lambda": 0.9,
        "algo.reference_pull": 0,
        "algo.uniform_pull": 0,
        "algo.minibatch": 256,
        "algo.start_sd": 0.8,
        "algo.entropy": 0.01,
        "algo.actor_rate": 1,
        "algo.weight_decay": 0,
        "env.num_envs": 16,
        "env.stagger": True,
    }
    monkeypatch.setattr(rules, "ROLLOUT_SIZE", 512)
    monkeypatch.setattr(rules, "LEAST_MINIBATCH", 64)
    monkeypatch.setattr(rules, "largest_gamma", lambda *_: 0.5)
    monkeypatch.setattr(rules, "start_sd", lambda *_: 0.1)
    assert differences(resume(run), unbroken) == []
    assert (
        only_policy(newest(resume(run, "steps=6200", "algo.horizon=4"))).resolved["algo.minibatch"]
        == 64
    )


def test_nan_is_never_written(data):
    saved, before = checkpoint.read(FILE), FILE.read_bytes()
    saved.training.learner["policies"]["default"]["collector"]["correlated_noise"] = np.array(
        [np.nan]
    )
    with pytest.raises(RlctlError, match="NaN"):
        checkpoint.write(FILE, saved)
    assert FILE.read_bytes() == before


def test_crafted_contents_run_nothing(data):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("ran"),)

    payload = pickle.dumps(Payload())
    arrays = [("|O", [1], bytes(8)), ("<U2", [1], bytes(8)), ("<f4", [2**40], b"")]
    arrays.append(("<f4", [1], np.float32("nan").tobytes()))
    weight = ("policies", "default", "model", "log_sd")
    models = [spoilt(data, weight, packed(*array)) for array in arrays]
    for body in (
        payload,
        b"\x81\xa1a" * 100_000,
        [],
        {},
        spoilt(data, weight, Ext(9, payload)),
        *models,
    ):
        with pytest.raises(Damaged):
            checkpoint.read(seal(body))
    FILE.write_bytes(payload)
    with pytest.raises(Damaged, match="not an rlctl checkpoint"):
        checkpoint.read(FILE)
    assert not Path("ran").exists()


def test_interpolations_stay_text(data):
    data["config"]["env"]["id"] = "${HOME}"
    with pytest.raises(UsageError, match=r"called \$\{HOME\}"):
        resume(seal(data))


def places(node, path=()):
    """The paths into a tree. The first of many like children stands for the rest."""
    alike = isinstance(node, list) or path[-1:] in [("model",), ("optimisers",)]
    keys = range(len(node)) if isinstance(node, list) else node if isinstance(node, dict) else ()
    for key in list(keys)[: 1 if alike else None]:
        yield (*path, key)
        yield from places(node[key], (*path, key))


ABSENT = object()
NONSENSE = [ABSENT, "text", -1, [], {}, None, packed("<f4", [3], bytes(12)), [[1]], 0.5]


def spoilt(data, path, value):
    node = result = copy.deepcopy(data)
    for key in path[:-1]:
        node = node[key]
    node[path[-1]] = value
    if value is ABSENT:
        del node[path[-1]]
    return result


def is_refused(command, *arguments, **options):
    try:
        command(*arguments, **options)
    except RlctlError as error:
        assert "\n" not in str(error) and len(str(error)) < 400
        return True
    return False


def test_nonsense_anywhere_gives_a_message_and_no_traceback(data):
    """Any error but rlctl's own fails the test. Some nonsense, such as -1 for a score, is legal."""
    refused = {}
    for path, value in zip(places(data), cycle(NONSENSE)):
        seal(spoilt(data, path, value))
        refused[path] = is_refused(resume, FILE)
        if path[0] != "training":
            is_refused(evaluate, FILE, 1, overrides={"engine": "eager"})
    assert len(refused) > 150 and sum(refused.values()) > 0.7 * len(refused)
    for key in data:
        assert is_refused(resume, seal(spoilt(data, [key], ABSENT))), key
