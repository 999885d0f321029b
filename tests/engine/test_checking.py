"""The comparison with eager torch: it catches faults, lets rounding pass, and changes no bit."""

import os
import signal
from types import SimpleNamespace

import pytest
import torch

from rlctl.engine import Engine
from rlctl.engine.native import formulas, jit
from rlctl.errors import RlctlError


@pytest.fixture
def break_formula(monkeypatch):
    """Compiles anew with one formula changed, and leaves no broken kernel for other tests."""

    def change(name, formula):
        monkeypatch.setitem(formulas.FORMULAS, name, formula)
        monkeypatch.setattr(jit, "_addresses", {})

    return change


def squash(x, out):
    def squashing():
        out.add_(x.tanh())

    return squashing


def test_always_stops_at_a_fault_that_only_a_late_call_meets(break_formula):
    tanh = formulas.FORMULAS["tanh"]
    break_formula("tanh", lambda x: tanh(x).where(x < 1, tanh(x) * 1.002))
    x = torch.full((5,), 0.5)
    out = torch.zeros(5)
    fast = Engine("native", check="always").capture(squash(x, out))
    for _ in range(6):
        fast()
    x[3] = 2
    with pytest.raises(RlctlError, match=r"call 7 of squash\.squashing"):
        fast()


def test_start_keeps_eager_s_result_after_a_fault_and_says_so_once(break_formula):
    break_formula("tanh", lambda x: x)
    x, out, notices = torch.ones(5), torch.zeros(5), []
    fast = Engine("native", check="start", notify=notices.append).capture(squash(x, out))
    for _ in range(8):
        fast()
    torch.testing.assert_close(out, 8 * x.tanh())
    (notice,) = notices
    assert "squash.squashing" in notice
    assert "disagreed" in notice


def test_a_wrong_integer_is_a_fault(break_formula):
    break_formula("maximum", formulas.FORMULAS["minimum"])
    x, out = torch.arange(4), torch.zeros(4, dtype=torch.int64)
    fast = Engine("native", check="always").capture(lambda: out.copy_(x.maximum(x.flip(0))))
    with pytest.raises(RlctlError, match="wrote 0 where eager torch wrote 3"):
        fast()


def test_rounding_that_tips_a_tie_is_no_fault_and_the_replay_s_result_stays():
    x = torch.linspace(-3, 3, 1000)
    exact = x.tanh()

    def signs(check):
        out = torch.zeros(1000, dtype=torch.bool)
        Engine("native", check=check).capture(lambda: out.copy_(x.tanh() > exact))()
        return out

    assert signs("off").any()  # where eager torch gives none
    before = torch.get_rng_state()
    assert torch.equal(signs("always"), signs("off"))
    assert torch.equal(torch.get_rng_state(), before)


def test_a_value_that_changes_to_no_effect_keeps_the_replay_until_it_has_one():
    state, out, notices = SimpleNamespace(iteration=0), torch.zeros(()), []
    engine = Engine("native", notify=notices.append)
    fast = engine.capture(lambda: out.add_(1 if state.iteration < 3 else 100))
    for iteration in range(4):
        assert not notices
        state.iteration = iteration
        fast()
    assert out == 103
    assert len(notices) == 1


def test_a_value_that_cannot_be_watched_is_found_by_a_later_check(monkeypatch):
    monkeypatch.setenv("RATE", "1")
    out, notices = torch.zeros(()), []
    fast = Engine("native", notify=notices.append).capture(
        lambda: out.fill_(int(os.environ["RATE"]))
    )
    for call in range(1, 17):
        monkeypatch.setenv("RATE", "1" if call < 10 else "2")
        fast()
    assert out == 2
    assert "wrote 1.0 where eager torch wrote 2.0" in notices[0]


def test_one_captured_function_can_call_another():
    x, notices = torch.zeros(()), []
    engine = Engine("native", notify=notices.append)
    inner = engine.capture(lambda: x.add_(1))
    outer = engine.capture(lambda: (inner(), x.mul_(2)))
    for _ in range(5):
        outer()
    assert x == 62
    assert not notices


def test_a_reply_in_numpy_memory_is_written_once_and_is_checked(break_formula):
    def replies(check):
        inputs, answer = torch.ones(3).numpy(), torch.zeros(3).numpy()

        def reply(done):
            torch.from_numpy(answer).add_(torch.from_numpy(inputs).abs())
            done()

        fast = Engine("native", check=check, notify=pytest.fail).capture_reply(reply)
        for number in range(6):
            inputs[:] = -number
            fast()
        return answer.tolist()

    assert replies("start") == replies("always") == [15, 15, 15]
    break_formula("abs", lambda x: x)
    with pytest.raises(RlctlError, match="reply"):
        replies("always")


def test_an_import_during_a_recording_is_not_undone(tmp_path, monkeypatch):
    (tmp_path / "late_table.py").write_text("TABLE = []\n(lambda: TABLE.append(7))()\n")
    monkeypatch.syspath_prepend(tmp_path)
    out = torch.zeros(())

    def function():
        import late_table

        out.fill_(late_table.TABLE[0])

    Engine("native", notify=pytest.fail).capture(function)()
    assert out == 7


SIGNALS = []


def test_what_a_signal_handler_does_during_a_recording_is_not_undone():
    x = torch.zeros(())
    before = signal.signal(signal.SIGUSR1, lambda number, _: SIGNALS.append(number))
    try:
        engine = Engine("native", notify=pytest.fail)
        engine.capture(lambda: (signal.raise_signal(signal.SIGUSR1), x.add_(1)))
    finally:
        signal.signal(signal.SIGUSR1, before)
    assert SIGNALS == [signal.SIGUSR1]
