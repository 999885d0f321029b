import re

from tests.support import ROOT, metrics, train


def test_the_docs_command_runs_the_example():
    page = (ROOT / "docs/own-environment.md").read_text()
    command = re.search(r"^rlctl train (env=examples/own_env.py.*)", page, re.MULTILINE)[1]
    assert command in (ROOT / "examples/own_env.py").read_text()
    overrides = [word.replace("examples", str(ROOT / "examples")) for word in command.split()]
    last = metrics(train(*overrides, "steps=1000", "algo.horizon=32"))[-1]
    assert 0 < last["info/is_success"] <= 1
