"""Replays a function on a GPU, as one CUDA graph."""

from collections.abc import Callable
from dataclasses import dataclass

import torch

from rlctl.engine.checking import Backend
from rlctl.engine.recording import Recording, record


@dataclass(frozen=True)
class Graph:
    """A graph and its function. The graph knows tensors by address, and would not keep them."""

    graph: torch.cuda.CUDAGraph
    function: Callable[[], None]

    def __call__(self) -> None:
        self.graph.replay()


def backend() -> Backend:
    """Records and captures on one stream, so that cuDNN and cuBLAS set up outside the graph."""
    stream = torch.cuda.Stream()

    def record_on_stream(function: Callable[[], None]) -> Recording:
        torch.cuda.synchronize()
        try:
            with torch.cuda.stream(stream):
                return record(function, {})
        finally:
            torch.cuda.synchronize()

    def build(function: Callable[[], None], recording: Recording) -> Callable[[], None]:
        if not recording.calls:
            return function  # torch warns of an empty graph
        recording.calls.clear()  # they hold every temporary
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=stream):
            function()
        return Graph(graph, function)

    return Backend(record_on_stream, build)
