"""What self-play reaches with default settings, judged from outside the run."""

import argparse
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import rlctl
from benchmarks import judges
from rlctl.storage.folder import RunFolder
from rlctl.storage.status import read_status

OPEN_SPIEL = "shimmy:OpenSpielCompatibilityV0"
POKER_STEPS = {"kuhn": 2_000_000, "leduc": 8_000_000}
GAMES = 400


def trained(folder: Path, seed: int, env: str, overrides: dict[str, object]) -> Path:
    """Trains the run, or resumes it, unless it is finished."""
    if RunFolder(folder).holds_run():
        rlctl.resume(folder, progress=False)
    else:
        rlctl.train(env, seed=seed, path=folder, overrides=overrides, progress=False)
    row = read_status(folder).row
    print(f"{folder}: {row['step']:,} steps in {row['seconds']:.0f} s")
    return folder


def tic_tac_toe(folder: Path, seed: int) -> Iterator[str]:
    policy = rlctl.load(trained(folder, seed, "classic/tictactoe_v3", {}))
    yield f"loses {judges.lost_lines(policy, judges.as_pettingzoo)} of all lines of play"


def connect_four(folder: Path, seed: int) -> Iterator[str]:
    policy = rlctl.load(trained(folder, seed, "classic/connect_four_v3", {"stop.minutes": 15}))
    for simulations, games in [(100, 1000), (1000, 200)]:
        wins = judges.wins_against_search(policy, judges.as_pettingzoo, simulations, games)
        yield f"wins {wins:.1%} of {games} games against {simulations:,} simulations"


def poker(name: str, folder: Path, seed: int) -> Iterator[str]:
    game = f"{name}_poker"
    for steps in (POKER_STEPS[name], 2 * POKER_STEPS[name]):
        overrides = {"env.kwargs.game_name": game, "steps": steps, "env.workers": 0}
        policy = rlctl.load(trained(folder / str(steps), seed, OPEN_SPIEL, overrides))
        yield f"exploitability {judges.exploitability(policy, game):.3f}"


def simple_tag(folder: Path, seed: int) -> Iterator[str]:
    """A run of one iteration with no learning plays uniformly at random."""
    env, at_random = "mpe2:mpe/simple_tag_v4", {"steps": 1, "algo.lr": 0, "eval.mode": "sample"}
    for name, overrides in {"random": at_random, "trained": {"steps": 1_000_000}}.items():
        run = trained(folder / name, seed, env, overrides)
        returns = rlctl.evaluate(run, GAMES, opponent="random").policies
        yield f"{name} against random: " + ", ".join(f"{k} {v:.1f}" for k, v in returns.items())


def speaker_listener(folder: Path, seed: int) -> Iterator[str]:
    run = trained(folder, seed, "mpe2:mpe/simple_speaker_listener_v4", {"steps": 1_000_000})
    yield f"return {rlctl.evaluate(run, GAMES).mean_return:.1f}"


CASES = {
    "tic-tac-toe": tic_tac_toe,
    "connect-four": connect_four,
    "kuhn": partial(poker, "kuhn"),
    "leduc": partial(poker, "leduc"),
    "simple-tag": simple_tag,
    "speaker-listener": speaker_listener,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=[701], metavar="SEED")
    parser.add_argument("--folder", type=Path, default=Path("runs/games"))
    options = parser.parse_args()
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"{unknown.pop()} is not one of {', '.join(CASES)}")
    for name in options.cases or CASES:
        for seed in options.seeds:
            for finding in CASES[name](options.folder / name / f"seed-{seed}", seed):
                print(f"  {finding}", flush=True)


if __name__ == "__main__":
    main()
