"""Makes a tensor function fast. Nothing here knows about reinforcement learning."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from numpy.typing import NDArray

from rlctl.engine.program import Program
from rlctl.engine.recording import record


@dataclass(frozen=True)
class Engine:
    kind: Literal["eager", "native", "cuda-graph"] = "eager"
    device: torch.device = torch.device("cpu")  # noqa: RUF009

    def capture(self, function: Callable[[], None]) -> Callable[[], None]:
        """A faster `function`, which must read and write only tensors that outlive it.

        It keeps fixed shapes, never branches on a tensor and draws no random numbers.
        Python numbers are frozen at capture, so a value that changes must be in a tensor.
        """
        if self.kind == "native":
            return Program(function)
        if self.kind == "cuda-graph":
            return _cuda_graph(function)
        return function

    def pin(self, memory: NDArray[Any]) -> None:
        """Lets the GPU copy to and from `memory` by itself."""
        if self.device.type == "cuda":
            runtime: Any = torch.cuda.cudart()
            torch.cuda.check_error(runtime.cudaHostRegister(memory.ctypes.data, memory.nbytes, 0))
            weakref.finalize(memory, runtime.cudaHostUnregister, memory.ctypes.data)

    def capture_reply(self, function: Callable[[Callable[[], None]], None]) -> Callable[[], None]:
        """Like `capture`, for a function that reads and writes pinned memory.

        It is given a `done` to call once it has finished with that memory. The caller waits for
        that much, and the GPU does the rest meanwhile.
        """
        if self.device.type != "cuda":
            return self.capture(lambda: function(lambda: None))
        done = torch.cuda.Event(external=True)
        run = self.capture(lambda: function(done.record))

        def run_and_wait() -> None:
            run()
            done.synchronize()

        return run_and_wait


def _cuda_graph(function: Callable[[], None]) -> Callable[[], None]:
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        calls = record(function, {})  # cuDNN and cuBLAS set themselves up outside the graph
    torch.cuda.synchronize()
    if not calls:
        return function  # torch warns of an empty graph
    del calls  # they hold every temporary
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay
