"""The commands' options and help, and the exit status."""

import atexit
import errno
import os
import signal
import sys
import traceback
from enum import StrEnum
from pathlib import Path
from types import TracebackType
from typing import Annotated, Any, NoReturn

import typer

from rlctl.errors import RlctlError, Stopped
from rlctl.output import survive_lost_output

MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)

app = typer.Typer(
    help="Train, compare, evaluate and export RL agents. Start with: rlctl train",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

Run = Annotated[Path, typer.Argument(metavar="PATH", help="A run folder or a checkpoint file.")]
Overrides = Annotated[
    list[str] | None, typer.Argument(metavar="[KEY=VALUE]...", show_default=False)
]
Best = Annotated[
    bool, typer.Option("--best", help="Use the run's best checkpoint, not its newest.")
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON value and nothing else.")]
Sample = Annotated[
    bool | None,
    typer.Option(
        "--sample/--greedy",
        help="Sample actions, or take the likeliest. Default: as the checkpoint says.",
        show_default=False,
    ),
]
Trust = Annotated[
    bool, typer.Option("--trust", help="Run the code that a checkpoint from elsewhere names.")
]


class Format(StrEnum):
    onnx = "onnx"
    pt2 = "pt2"
    c = "c"


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        typer.echo(f"rlctl {version('rlctl')}")
        raise typer.Exit


@app.callback()
def global_options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """The options that come before a command."""


@app.command(
    add_help_option=False,  # the parser would find -h in Hydra's own flags
    context_settings={"allow_extra_args": True, "ignore_unknown_options": True},
    options_metavar="[KEY=VALUE]... [-m] [HYDRA FLAGS]",
)
def train(context: typer.Context) -> None:
    """Train an agent.

    \b
    rlctl train                                     PPO on CartPole-v1
    rlctl train env=LunarLander-v3 steps=1e6        any Gymnasium id
    rlctl train env=arm.py:Arm env.kwargs.joints=6  your own env, as it is
    rlctl train env=Pendulum-v1 algo=sac            ppo, sac, ppo_cma, actor_critic
    rlctl train env=pong                            a preset
    rlctl train env=classic/connect_four_v3         a PettingZoo game, by self-play
    rlctl train network.memory=64                   an LSTM
    rlctl train stop.minutes=10 stop.score=450      until either is reached
    rlctl train demos=expert.npz                    imitate first, and then improve
    rlctl train -m algo.lr=3e-4,1e-3 seed=0,1,2     a sweep of six runs
    rlctl train -m seed=0,1 hydra/launcher=joblib   on all cores
    rlctl train checkpoint.path=runs/first          choose the run folder

    \b
    rlctl train --cfg job                           every setting, with its value
    rlctl train --config-dir mine experiment=arm    use mine/experiment/arm.yaml
    rlctl train --hydra-help                        Hydra's other flags
    """
    if {"-h", "--help"} & set(context.args):
        typer.echo(context.get_help())
        return
    from rlctl import watchdog
    from rlctl.cli import train_command

    with watchdog.watching():
        train_command.train(context.args)


@app.command()
def resume(
    path: Annotated[
        Path, typer.Argument(metavar="PATH", help="A run or sweep folder, or a checkpoint file.")
    ],
    overrides: Overrides = None,
    trust: Trust = False,
) -> None:
    """Go on with a stopped run or sweep, exactly where it was.

    \b
    rlctl resume runs/arm
    rlctl resume runs/arm steps=2e6     extend it to two million steps in all
    rlctl resume runs/grid              the jobs of a sweep that are not finished
    """
    from rlctl import watchdog
    from rlctl.cli import train_command

    with watchdog.watching():
        train_command.resume(path, overrides or [], trust)


@app.command("eval")
def evaluate(
    path: Run,
    overrides: Overrides = None,
    episodes: Annotated[int, typer.Option(min=1, help="How many episodes to play.")] = 20,
    seed: Annotated[int, typer.Option(min=0, help="Episode i is seeded with this plus i.")] = 0,
    sample: Sample = None,
    best: Best = False,
    json: Json = False,
    video: Annotated[
        Path | None, typer.Option(help="Film the first episode, as .mp4 or .gif.")
    ] = None,
    record: Annotated[
        Path | None, typer.Option(help="Save the episodes and their scores, as .npz.")
    ] = None,
    watch: Annotated[bool, typer.Option("--watch", help="Show the episodes in a window.")] = False,
    opponent: Annotated[
        str | None, typer.Option(help="Play against random, another run, or file.py:function.")
    ] = None,
    trust: Trust = False,
) -> None:
    """Measure a policy's return.

    \b
    rlctl eval runs/arm --episodes 100
    rlctl eval runs/arm --best --video arm.mp4
    rlctl eval runs/arm env.kwargs.friction=2     on a variant of the env
    rlctl eval runs/go --opponent random          wins, draws and losses
    """
    from rlctl import watchdog
    from rlctl.storage import variables

    options = {"seed": seed, "sample": sample, "best": best, "trust": trust, "opponent": opponent}
    with watchdog.watching(), variables.restored(path, trust):
        from rlctl.cli.eval_command import show_evaluation  # torch reads variables on import

        typed = overrides or []
        show_evaluation(
            path, typed, episodes, json, video=video, record=record, watch=watch, **options
        )


@app.command()
def export(
    path: Run,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: policy.onnx in the run folder.")
    ] = None,
    format: Annotated[
        Format | None, typer.Option(help="Default: the output's suffix, or onnx.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(help="Which one, where the run has several.")
    ] = None,
    sample: Sample = None,
    best: Best = False,
    trust: Trust = False,
) -> None:
    """Write the policy as one file: raw observation in, legal action out.

    \b
    rlctl export runs/arm
    rlctl export runs/arm --best --output arm.pt2
    rlctl export runs/arm --output arm.h
    """
    from rlctl.cli.export_command import show_export

    options = {"policy": policy, "sample": sample, "best": best, "trust": trust}
    show_export(path, output, format=format and format.value, **options)


@app.command()
def report(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Runs, sweeps, or folders of them.")
    ],
    json: Json = False,
    plot: Annotated[
        Path | None, typer.Option(help="Draw the learning curves, as .png, .svg or .pdf.")
    ] = None,
    metric: Annotated[
        str | None,
        typer.Option(help="Rank by this, such as info/is_success. Default: the runs' eval.metric."),
    ] = None,
) -> None:
    """Compare runs by the settings that differ, over their seeds.

    \b
    rlctl report runs/grid                      also while it runs
    rlctl report runs/a runs/b --plot curves.png
    """
    from rlctl.cli import report_command

    report_command.report(paths, json, plot, metric)


def main() -> None:
    # torch's idle threads would spin, on the cores that envs and other programs need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    survive_lost_output()
    try:
        app(prog_name="rlctl")
    except RlctlError as error:
        _fail(str(error), error.exit_status)
    except OSError as error:
        if error.errno not in MACHINE_FAULTS and not _is_ours(error):
            raise  # a fault in the user's env, which gets its traceback
        _fail(": ".join(str(part) for part in (error.filename, error.strerror) if part), 1)
    except Exception as error:
        error.__traceback__ = _from_users_code(error.__traceback__)
        raise
    except Stopped as stop:  # in a sweep
        _exit(128 + stop.signal_number)
    except SystemExit as stop:
        _exit(stop.code)


def _exit(status: Any) -> NoReturn:
    if hasattr(signal, "SIGHUP") and status == 128 + signal.SIGHUP:
        # The shell and the system each send one, and Python takes a moment to exit.
        atexit.register(signal.signal, signal.SIGHUP, signal.SIG_IGN)
    sys.exit(status)


def _is_ours(error: OSError) -> bool:
    """Whether the system refused a file to rlctl itself, with no user code in the traceback."""
    frames = traceback.walk_tb(error.__traceback__)
    packages = {frame.f_globals["__name__"].partition(".")[0] for frame, _ in frames}
    return bool(error.strerror) and packages <= {
        *sys.stdlib_module_names,
        "rlctl",
        "typer",
        "click",
    }


def _from_users_code(whole: TracebackType | None) -> TracebackType | None:
    """The traceback from the first frame that is neither rlctl's nor an installed package's."""
    installed = (sys.prefix, sys.base_prefix, str(Path(__file__).parents[1]) + os.sep, "<")
    rest = whole
    while rest and rest.tb_frame.f_code.co_filename.startswith(installed):
        rest = rest.tb_next
    return rest or whole


def _fail(message: str, status: int) -> NoReturn:
    typer.secho(f"Error: {message}", err=True, fg="red")
    sys.exit(status)
