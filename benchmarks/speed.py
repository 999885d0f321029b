"""Steps per second and peak memory of rlctl and its peers, on the same work."""

import functools
import sys
from dataclasses import replace
from pathlib import Path

from benchmarks import compare, launch, zoo
from benchmarks.compare import Case
from benchmarks.measure import Figure, Measurement, command, fastest, rlctl, runner
from benchmarks.work import BATCHED_ENVS, Work

CARTPOLE = Work("CartPole-v1", num_envs=8, horizon=32, minibatch=256, epochs=20)
PENDULUM = Work("Pendulum-v1", num_envs=4, horizon=1024, minibatch=256, epochs=2)
CHEETAH = Work("HalfCheetah-v5", num_envs=1, horizon=2048, minibatch=64, epochs=10)
LANDER = Work("LunarLander-v3", num_envs=16, horizon=1024, minibatch=64, epochs=4)
LSTM = Work("CartPole-v1", num_envs=8, horizon=128, minibatch=256, epochs=4, memory=64)
PONG = Work("pong", num_envs=8, horizon=128, minibatch=256, epochs=4, pixels=True, cores=None)
TAXI = Work("Taxi-v4", num_envs=8, horizon=128, minibatch=256, epochs=4, masked=True)
ACTOR_CRITIC = Work("CartPole-v1", num_envs=16, horizon=5, algo="actor_critic")
# These two have a step budget, since their work changes as the run goes on.
PPO_CMA = Work("Pendulum-v1", 16, 128, algo="ppo_cma", hidden=None, steps=16 * 128 * 14)
HOPPER = Work("Hopper-v5", 16, 128, minibatch=256, epochs=10, steps=16 * 128 * 24, cores=2)

PENDULUMS = Work(f"{BATCHED_ENVS}:Pendulums", num_envs=1024, horizon=24, minibatch=6144, epochs=5)
CARTPOLES = Work(f"{BATCHED_ENVS}:cartpoles", num_envs=1024, horizon=16, minibatch=4096, epochs=2)
# The sizes of a legged robot's task: 48 observed numbers and 12 motors.
ROBOTS = replace(
    PENDULUMS,
    env=f"{BATCHED_ENVS}:Canned",
    env_kwargs={"size": 48, "actions": 12},
    num_envs=4096,
    minibatch=24576,
    hidden=[512, 256, 128],
    cores=None,
)


def against(work: Work, *overrides: str, **targets: float) -> Case:
    """rlctl against each peer that has a target, with the bare env beside them."""
    peers = {peer: runner(peer, work) for peer in targets}
    return Case(
        {"rlctl": rlctl(work, *overrides), **peers, "env alone": runner("bare", work)}, targets
    )


def pong(device: str) -> Case:
    """Stable-Baselines3 gets the better of its two vector envs."""
    work = replace(PONG, device=device)
    on_cpu = 2.5 if "avx512_bf16" in Path("/proc/cpuinfo").read_text() else 1.8
    case = against(work, sb3=on_cpu if device == "cpu" else 5)
    in_processes = replace(work, options={"subprocesses": True})
    case.contenders["sb3"] = fastest(runner("sb3", work), runner("sb3", in_processes))
    return case


def batched(work: Work, gymnax_id: str, **targets: float) -> Case:
    """rsl_rl has no discrete actions, so it always steps the pendulums. rejax steps gymnax."""
    contenders = {
        "rlctl": rlctl(work),
        "rsl_rl": runner("rsl_rl", replace(work, env=PENDULUMS.env)),
        "rejax": runner("rejax", replace(work, env=gymnax_id)),
    }
    return Case(contenders, targets)


def robots(device: str) -> Case:
    """A large network on an env whose tensors are on `device`. Only a GPU has a target."""
    work = replace(ROBOTS, device=device, env_kwargs=ROBOTS.env_kwargs | {"device": device})
    contenders = {"rlctl": rlctl(work), "rsl_rl": runner("rsl_rl", work)}
    return Case(contenders, {} if device == "cpu" else {"rsl_rl": 2})


@functools.cache
def trained_cartpole(library: str) -> Path:
    folder = launch.new_folder()
    if library == "rlctl":
        launch.train_rlctl(Work("CartPole-v1", steps=50_000), folder, lambda trace: False)
    else:
        launch.run_runner(library, replace(zoo.CARTPOLE, steps=25_000), folder, lambda trace: False)
    return folder


def play(library: str, use: str, num_envs: int = 1) -> Measurement:
    """The rate at which a trained CartPole policy acts, or is evaluated."""

    def measure(seconds: float) -> Figure:
        options = {"library": library, "use": use, "path": str(trained_cartpole(library))}
        return runner("play", Work("CartPole-v1", num_envs, options=options))(seconds)

    return measure


def cases(device: str = "cpu") -> dict[str, Case]:
    import_torch = command("-c", "import torch")
    short_run = command("-m", "rlctl", "train", "steps=2000", "checkpoint.path='{folder}'")
    wide_cheetah = replace(CHEETAH, num_envs=16, horizon=128, cores=2)
    return {
        "cartpole": against(CARTPOLE, sb3=8, sbx=4),
        "pendulum": against(PENDULUM, sb3=6, sbx=4, rltools=0.75),
        "cheetah": against(CHEETAH, sb3=10, sbx=4, rltools=0.75),
        "lander": replace(against(LANDER, sb3=7, sbx=4), targets={"env alone": 0.8}),
        "lander-workers": against(replace(LANDER, cores=2), "env.workers=auto", sb3=7),
        "lstm": against(LSTM, sb3=15),
        "pong": pong(device),
        "cheetah-workers": against(wide_cheetah, "env.workers=auto", rltools=1.3),
        "actor-critic": against(ACTOR_CRITIC, sb3=5),
        "masks": against(TAXI, sb3=5),
        "pendulums": batched(PENDULUMS, "Pendulum-v1", rsl_rl=4, rejax=1.7),
        "cartpoles": batched(CARTPOLES, "CartPole-v1", rsl_rl=4, rejax=1.7),
        "pendulums-2-cores": batched(replace(PENDULUMS, cores=2), "Pendulum-v1", rejax=2),
        "cartpoles-2-cores": batched(replace(CARTPOLES, cores=2), "CartPole-v1", rejax=2),
        "robots": robots(device),
        "ppo-cma-update": Case(
            {
                "rlctl": rlctl(PPO_CMA, clock="update_seconds"),
                "rlctl eager": rlctl(PPO_CMA, "engine=eager", clock="update_seconds"),
            },
            {"rlctl eager": 2},
        ),
        "hopper-workers": Case(
            {
                "rlctl": rlctl(HOPPER, "env.workers=auto"),
                "rlctl no workers": rlctl(HOPPER, "env.workers=0"),
            },
            {"rlctl no workers": 1.5},
            same_metrics=True,
        ),
        "act": Case({"rlctl": play("rlctl", "act"), "sb3": play("sb3", "act")}, {"sb3": 5}),
        "evaluate": Case(
            {
                "rlctl": play("rlctl", "evaluate"),
                "sb3": play("sb3", "evaluate"),
                "sb3 8 envs": play("sb3", "evaluate", num_envs=8),
            },
            {"sb3": 5},
        ),
        "help": Case(
            {"rlctl": command("-m", "rlctl", "--help"), "import torch": import_torch},
            {"import torch": 4},
        ),
        "short-run": Case(
            {"rlctl": short_run, "import torch": import_torch}, {"import torch": 0.5}
        ),
    }


def main() -> int:
    parser = compare.parser(__doc__, cases(), seconds=5)
    parser.add_argument(
        "--device", default="cpu", help="for pong and robots (default: %(default)s)"
    )
    options = parser.parse_args()
    return compare.run(cases(options.device), options)


if __name__ == "__main__":
    sys.exit(main())
