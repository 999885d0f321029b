import json
import subprocess
import sys
from pathlib import Path

import pytest
from matplotlib.figure import Figure

from rlctl.reports.groups import ranked_groups
from rlctl.reports.intervals import interquartile_mean, mean_interval
from rlctl.reports.plots import curves, plot
from rlctl.reports.tables import rounded
from rlctl.schema import overridden
from rlctl.storage.folder import RunFolder
from rlctl.storage.status import read_status
from tests.cli.commands import report, rlctl
from tests.support import resume, train
from tests.sweeps.jobs import SMALL

CONFIG = {"steps": 200, "seed": 0, "env": {"id": "A-v0"}, "algo": {"name": "ppo", "lr": 0.1}}
CONFIG |= {"eval": {}}


def run(name, score, settings=(), step=200):
    """The files of a run that has come this far."""
    folder = RunFolder(Path("runs", name))
    folder.write_config(overridden(CONFIG, {"checkpoint.path": name, **dict(settings)}))
    rows = [
        {"step": step // 2, "seconds": 1.0, "episode_return": 0.0},
        {"step": step, "seconds": 2.0, "episode_return": score / 2, "eval_return": score},
    ]
    folder.metrics.write_text("".join(json.dumps(row) + "\n" for row in rows))
    folder.checkpoints.mkdir()
    (folder.checkpoints / f"step-{step}.ckpt").touch()
    return folder


def panels(folders, monkeypatch):
    drawn, save = [], Figure.savefig

    def keep_and_save(figure, file):
        drawn.extend(figure.axes)
        save(figure, file)

    monkeypatch.setattr(Figure, "savefig", keep_and_save)
    plot(ranked_groups([read_status(each.path) for each in folders]), Path("curves.svg"))
    return drawn


def test_envs_are_ranked_apart_and_a_setting_keeps_its_colour(monkeypatch):
    scores = {("A-v0", 0.1): 1.0, ("A-v0", 0.2): 2.0, ("B-v0", 0.1): 90.0, ("B-v0", 0.2): -5.0}
    folders = [
        run(f"{env}{lr}", score, {"env.id": env, "algo.lr": lr, "algo.clip": len(set(env) & {"A"})})
        for (env, lr), score in scores.items()
    ]
    assert [group["mean_return"] for group in report("runs")] == [2, 1, 90, -5]
    table = rlctl("report", "runs").out
    assert "return in its final evaluation" in table and "ranked apart" in table
    first, second = (
        {
            line.get_label(): (line.get_color(), *line.get_ydata())
            for line in axes.get_legend_handles_labels()[0]
        }
        for axes in panels(folders, monkeypatch)
    )
    assert first == {"algo.lr=0.1 (1 run)": ("C0", 1), "algo.lr=0.2 (1 run)": ("C1", 2)}
    assert second == {"algo.lr=0.1 (1 run)": ("C0", 90), "algo.lr=0.2 (1 run)": ("C1", -5)}


def test_many_settings_and_wide_figures_stay_apart_at_80_columns(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "dumb")
    for number in range(4):
        keys = ("algo.lr", "algo.gae_lambda", "algo.max_gradient_norm", "env.kwargs.friction")
        settings = dict.fromkeys(keys, 0.00025 * (1 + number // 2)) | {"seed": number}
        run(str(number), -1234567.0 * (1 + number), settings)
    lines = rlctl("report", "runs").out.splitlines()
    assert max(map(len, lines)) <= 80 and "…" not in "".join(lines)
    words = " ".join(lines).split()
    assert {"-1,851,850", "-9,695,178", "algo.max_gradient_norm=0.00025"} <= set(words)


def test_runs_are_grouped_by_setting_and_ranked():
    for seed, score in enumerate([1.0, 2.0, 3.0, 10.0]):
        run(f"low{seed}", score, {"seed": seed})
    run("high", 5.0, {"algo.lr": 0.2, "algo.clip": 0.3})
    high, low = report("runs", "runs/high")
    assert high["overrides"] == {"algo.lr": 0.2, "algo.clip": 0.3} and high["ci95"] is None
    assert (low["overrides"], low["seeds"]) == ({"algo.lr": 0.1}, [0, 1, 2, 3])
    assert (low["mean_return"], low["iqm_return"], low["mean_seconds"]) == (4, 2.5, 2)
    assert low["ci95"][0] < 4 < low["ci95"][1]


def test_an_algorithm_stands_for_the_settings_that_come_with_it():
    run("a", 2.0)
    run("b", 1.0, {"algo.name": "ppo_cma", "algo.lr": 0.5, "algo.history": 9})
    assert [each["overrides"] for each in report("runs")] == [{"algo": "ppo"}, {"algo": "ppo_cma"}]


def test_unfinished_runs_are_shown_but_not_counted_or_ranked_first():
    run("done", 1.0)
    run("stopped", 50.0, {"seed": 1}, step=100)
    live = run("live", 70.0, {"algo.lr": 0.2}, step=100)
    with live.metrics.open("a") as file:
        file.write('{"step": 15')
    with live.locked():
        done, provisional = report("runs")
        table = rlctl("report", "runs").out
    assert (done["mean_return"], done["provisional"]) == (1, False)
    assert (provisional["mean_return"], provisional["provisional"]) == (70, True)
    assert "1/2" in table and "~70" in table
    assert "running   runs/live  step 100/200" in table and "stopped   runs/stopped" in table


def test_the_table_fits_80_columns_and_shows_text_as_typed(monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "dumb")  # a terminal of 80 columns, with no escape codes
    for seed in range(4):
        settings = {"seed": seed, "env.id": "[red]" + "x" * 60 * (seed % 2), "algo.lr": seed % 2}
        run(str(seed), 12345.678 * seed, settings)
    table = rlctl("report", "runs").out
    assert max(map(len, table.splitlines())) <= 80
    assert "[red]" in table and "24,691" in table and "…" not in table


def test_the_plot_averages_seeds_over_the_steps_that_they_share():
    folders = [run("a", 4.0, {"env.id": "$a^$"}), run("b", 8.0, {"env.id": "$a^$", "seed": 1})]
    steps, returns = curves(*ranked_groups([read_status(each.path) for each in folders]))
    assert (steps[0], steps[-1], returns[:, -1].tolist()) == (100, 200, [2, 4])
    assert json.loads(rlctl("report", "runs", "--json", "--plot", "new/c.png").out)
    assert Path("new/c.png").read_bytes().startswith(b"\x89PNG")
    assert rlctl("report", "runs", "--plot", "c.txt").status == 2


def test_a_path_with_no_runs_is_refused():
    Path("project").mkdir()
    Path("project/config.yaml").write_text("theme: dark")
    assert [rlctl("report", path).status for path in ("missing", "project")] == [2, 2]


def test_a_report_imports_no_torch():
    run("a", 1.0)
    code = "import sys; from rlctl.cli.report_command import *; "
    code += "report([Path('runs')], True, None, None); "
    subprocess.run([sys.executable, "-c", code + "assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(
    ("value", "spread", "text"),
    [(4321.987, 250, "4,322"), (0.123456, 0.02, "0.123"), (-0.001, 5, "0.0"), (19.876, 0, "19.88")],
)
def test_digits_follow_the_uncertainty(value, spread, text):
    assert rounded(value, spread) == text


def test_intervals_by_hand():
    assert mean_interval([1, 2, 3]) == pytest.approx((2 - 2.4841, 2 + 2.4841), abs=1e-3)
    assert mean_interval([-1, 1] * 5)[1] == pytest.approx(2.2622 / 3, abs=1e-3)
    assert interquartile_mean([100, 1, 2]) == pytest.approx((1 + 4 * 2 + 100) / 6)


def test_repeats_do_not_narrow_an_interval():
    values = [1, 2, 3] * 3  # their standard deviation is √0.75
    assert mean_interval(values, 3) == pytest.approx((2 - 4.3027 / 2, 2 + 4.3027 / 2))
    assert mean_interval(values, 9) == mean_interval(values)
    assert mean_interval(values, 1) == (2, 2)


@pytest.mark.parametrize("distinct", [0, 4])
def test_an_impossible_number_of_distinct_values_is_refused(distinct):
    with pytest.raises(ValueError, match="3 values cannot hold"):
        mean_interval([1, 2, 3], distinct)


def test_the_table_the_json_and_the_plot_give_students_interval(monkeypatch):
    scores = [-80.0, -90.0, -130.0]  # -100 ± 4.3027 · √(700 / 3)
    folders = [run(str(seed), score, {"seed": seed}) for seed, score in enumerate(scores)]
    assert report("runs")[0]["ci95"] == pytest.approx([-165.72, -34.28], abs=0.01)
    assert "-166 to -34" in rlctl("report", "runs").out

    (axes,) = panels(folders, monkeypatch)
    steps, band = axes.collections[0].get_paths()[0].vertices.T
    last = band[steps == 200]  # where the training returns are half the scores
    assert (last.min(), last.max()) == pytest.approx((-165.72 / 2, -34.28 / 2), abs=0.01)
    assert "95% t interval" in axes.get_ylabel()


def test_runs_started_from_different_folders_are_one_setting():
    run("a", 1.0, {"env.folder": "/here"})
    run("b", 3.0, {"env.folder": "/there", "seed": 1})
    assert [group["seeds"] for group in report("runs")] == [[0, 1]]


def test_tensorboard_has_each_step_once_after_a_resume():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    folder = train(*SMALL, "tensorboard=true", "checkpoint.every=64")
    (folder / "checkpoints/step-0000000128.ckpt").unlink()  # as if it was killed before saving
    resume(folder)
    logged = EventAccumulator(str(folder / "tensorboard")).Reload().Scalars("episode_return")
    rows = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    assert [each.step for each in logged] == [32, 64, 96, 128]
    assert [each.value for each in logged] == pytest.approx([row["episode_return"] for row in rows])


def test_a_seed_that_ran_twice_counts_once():
    for name, seed, score in [("a", 0, 1.0), ("again", 0, 1.0), ("b", 1, 4.0)]:
        run(name, score, {"seed": seed})
    (group,) = report("runs")
    assert (group["seeds"], group["mean_return"]) == ([0, 1], 2.5)
