from pathlib import Path

import nbformat
from nbclient import NotebookClient

from tests.api.tasks import SMALL

ENV = f"""
import gymnasium, numpy as np, pandas as pd, rlctl

class Guess(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, table):
        self.table = table

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.row = self.table.iloc[self.np_random.integers(len(self.table))]
        return np.float32([self.row.x]), {{}}

    def step(self, action):
        return np.float32([0]), float(action == self.row.label), True, False, {{}}

def maker(table):
    return lambda: Guess(table)

make_env = maker(pd.DataFrame({{"x": [-1.0, 1.0], "label": [0, 1]}}))
settings = {SMALL | {"env.workers": 1}}
"""
TRAIN = """
run = rlctl.train(make_env, steps=96, path="run", overrides=settings,
                  callback=lambda row: row["iteration"] == 3)
"""
RESUME = "run = rlctl.resume(run.path, env=make_env, overrides={'steps': 128})"
EXPORT = """
rlctl.export(run.path, "guess.onnx")
print(pd.DataFrame(run.metrics).step.tolist())
"""


def test_a_notebook_trains_stops_resumes_and_exports(monkeypatch, tmp_path):
    for name in ("IPYTHONDIR", "JUPYTER_RUNTIME_DIR"):
        monkeypatch.setenv(name, str(tmp_path / "jupyter"))
    cells = [nbformat.v4.new_code_cell(source) for source in (ENV, TRAIN, RESUME, EXPORT)]
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=cells), timeout=180).execute()
    _, trained, resumed, exported = (cell.outputs for cell in notebook.cells)

    for outputs, progress in ((trained, "48/96"), (resumed, "128/128")):
        (table,) = [each.data["text/plain"] for each in outputs if each.output_type != "stream"]
        assert progress in table and "steps/s" in table and "\x1b" not in table
        assert not any("steps/s" in each.get("text", "") for each in outputs)
    assert exported[-1].text == f"{list(range(16, 129, 16))}\n"
    assert Path("guess.onnx").stat().st_size
