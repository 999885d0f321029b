"""The defaults that follow the number of slots."""

import re
from contextlib import closing

import pytest

from tests.support import ROOT, TESTS, make_learner, only_policy

TABLE = re.findall(r"^\| (\d[\d, |]+) \|$", (ROOT / "docs/batched-envs.md").read_text(), re.M)
KEYS = ("steps", "algo.horizon", "algo.minibatch", "algo.epochs")


@pytest.mark.parametrize("row", range(5))
def test_the_manuals_table_holds(row):
    slots, *expected = map(int, TABLE[row].replace(",", "").split("|"))
    env = f"env={TESTS}/envs/lookalikes.py:RslRl"
    with closing(make_learner(env, f"env.num_envs={slots}", "engine=eager")) as learner:
        resolved = learner.resolved | only_policy(learner).resolved
        assert [resolved[key] for key in KEYS] == expected
        assert learner.settings.steps == expected[0]
        assert learner.envs.plan.staggers
