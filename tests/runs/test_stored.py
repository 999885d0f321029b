import json

import numpy as np
import pytest

from rlctl.config import presets
from rlctl.deploy.evaluate import evaluate
from tests.runs.stored.make import HERE, act
from tests.support import Notices, metrics, resume


@pytest.mark.parametrize("algo", presets.options("algo", [presets.CONF]))
def test_a_stored_checkpoint_still_acts_evaluates_and_resumes(algo):
    file = HERE / f"{algo}.ckpt"
    record = json.loads(file.with_suffix(".json").read_text())
    for name, numbers in act(file, record["observations"]).items():
        assert np.ptp(record[name]) > 0
        np.testing.assert_allclose(numbers, record[name], rtol=1e-4, atol=1e-5)
    assert np.isfinite(evaluate(file, 1).mean_return)
    rows = metrics(resume(file, display=Notices()))
    assert [row["iteration"] for row in rows] == [4, 5, 6]
