"""Keeps a call from Python from changing the process that makes it."""

import logging
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch

from rlctl.envs.surroundings import save_global_generators
from rlctl.errors import Stopped


class Host:
    """The caller's global generators, set aside while rlctl seeds and uses its own."""

    def __init__(self) -> None:
        self._put_back = save_global_generators()

    def swap_generators(self) -> None:
        put_back, self._put_back = self._put_back, save_global_generators()
        put_back()

    def calling(self, function: Callable[[Any], object] | None) -> Callable[[Any], object] | None:
        """`function`, drawing from the caller's generators, so that it cannot disturb a run."""
        if function is None:
            return None

        def call(argument: Any) -> object:
            self.swap_generators()
            try:
                return function(argument)
            finally:
                self.swap_generators()

        return call


@contextmanager
def as_guest() -> Iterator[Host]:
    """Gives the block torch's usual modes, and puts back the seeds, threads and paths it changes.

    A signal that stops a run comes out as Python's own exception for it.
    """
    with ExitStack() as stack:
        host = Host()
        stack.callback(host.swap_generators)
        if torch.cuda.is_initialized():
            stack.callback(torch.cuda.set_device, torch.cuda.current_device())
        else:  # nothing is drawn there yet, and `torch.manual_seed` gives all devices one seed
            stack.callback(torch.cuda.manual_seed_all, torch.initial_seed())
        stack.callback(sys.path.__setitem__, slice(None), list(sys.path))
        stack.callback(logging.disable, logging.root.manager.disable)
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        stack.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        stack.enter_context(torch.inference_mode(False))
        stack.enter_context(torch.enable_grad())
        cudnn = torch.backends.cudnn
        for flag in ("deterministic", "allow_tf32"):
            stack.callback(setattr, cudnn, flag, getattr(cudnn, flag))
        try:
            yield host
        except Stopped as stop:
            if stop.signal_number == signal.SIGINT:
                raise KeyboardInterrupt from None
            raise SystemExit(128 + stop.signal_number) from None
