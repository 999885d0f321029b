"""Recognises Atari ids. It imports no env library, so composing a config stays quick."""

import re

ATARI_ID = re.compile(r"(ale_py:)?(ALE/[\w-]+|\w+NoFrameskip-v\d+)")


def names_atari_game(env_id: str) -> bool:
    """Whether the whole id has the form ALE/Pong-v5 or PongNoFrameskip-v4.

    The game need not exist, so that a misspelt one gets a suggestion from among the games.
    """
    return ATARI_ID.fullmatch(env_id) is not None
