"""Replays a function on a GPU, as one CUDA graph."""

from collections.abc import Callable

import torch

from rlctl.engine.checking import Backend
from rlctl.engine.recording import Recording, record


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
        return graph.replay

    return Backend(record_on_stream, build)
