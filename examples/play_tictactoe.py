"""Play tic-tac-toe against a trained agent, in the terminal.

rlctl train env=classic/tictactoe_v3 checkpoint.path=runs/tictactoe
python examples/play_tictactoe.py runs/tictactoe
"""

import argparse

import pettingzoo

import rlctl


def draw(observation, own_mark, other_mark):
    """Prints the board, with its action's number in each free square."""
    own, other = observation["observation"].reshape(9, 2).T
    cells = [own_mark if own[n] else other_mark if other[n] else str(n) for n in range(9)]
    print("", *(" ".join(cells[row::3]) for row in range(3)), sep="\n")


def ask(observation):
    legal = [str(square) for square in range(9) if observation["action_mask"][square]]
    while (typed := input("Your move: ").strip()) not in legal:
        print(f"Choose from {', '.join(legal)}.")
    return int(typed)


def play(policy, goes_second):
    env = pettingzoo.make("aec", "classic/tictactoe_v3")
    env.reset()
    policy.reset()
    person, marks = env.agents[goes_second], "OX" if goes_second else "XO"
    for agent in env.agent_iter():
        observation, reward, terminated, truncated, _ = env.last()
        if agent == person:
            draw(observation, *marks)
            result = reward
        if terminated or truncated:
            env.step(None)
        else:
            env.step(ask(observation) if agent == person else policy.act(observation))
    print({1: "You win.", 0: "A draw.", -1: "You lose."}[result])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("run", help="a run folder or a checkpoint")
    parser.add_argument("--second", action="store_true", help="let the agent move first")
    arguments = parser.parse_args()
    play(rlctl.load(arguments.run), arguments.second)
