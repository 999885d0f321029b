"""Keeps a call from Python from changing the process that makes it."""

import signal
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch

from rlctl.envs.surroundings import own_global_generators
from rlctl.errors import Stopped


@contextmanager
def as_guest() -> Iterator[None]:
    """Gives the block torch's usual modes, and puts back the seeds, threads and paths it changes.

    A signal that stops a run comes out as Python's own exception for it.
    """
    with ExitStack() as stack:
        stack.enter_context(own_global_generators())
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.enable_grad())
        cudnn = torch.backends.cudnn
        for flag in ("deterministic", "allow_tf32"):
            stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
        try:
            yield
        except Stopped as stop:
            if stop.signal_number == signal.SIGINT:
                raise KeyboardInterrupt from None
            raise SystemExit(128 + stop.signal_number) from None
