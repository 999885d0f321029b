"""Runs the command line in this process."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from typing import NamedTuple
from unittest.mock import patch

from rlctl.cli.app import main


class Ended(NamedTuple):
    status: int
    out: str
    err: str


def rlctl(*arguments):
    out, err, status = io.StringIO(), io.StringIO(), 0
    argv = ["rlctl", *map(str, arguments)]
    with patch.object(sys, "argv", argv), redirect_stdout(out), redirect_stderr(err):
        try:
            main()
        except SystemExit as exit:
            status = exit.code or 0
    return Ended(status, out.getvalue(), err.getvalue())


def report(*paths):
    ended = rlctl("report", *paths, "--json")
    assert ended.status == 0, ended.err
    return json.loads(ended.out)
