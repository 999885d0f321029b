"""Step buffers on a GPU, for a simulator and a model that are both there."""

import sys
from collections.abc import Sequence
from typing import Any

from rlctl.envs.arrays import on_host
from rlctl.envs.buffers import Fault, StepBuffers
from rlctl.envs.spaces import Leaf, Spaces


class DeviceBuffers(StepBuffers):
    """The same arrays as torch tensors."""

    def __init__(self, spaces: Spaces, num_envs: int, streams: int, device: Any) -> None:
        self._torch = torch = sys.modules["torch"]
        super().__init__(
            spaces,
            num_envs,
            streams,
            lambda size: torch.zeros(size, dtype=torch.uint8, device=device),
        )
        self.device = device

    def _view(self, memory: Any, dtype: str) -> Any:
        return memory.view(getattr(self._torch, dtype))

    def _bounds(self, leaf: Leaf) -> Any:
        return self._torch.tensor([leaf.low, leaf.choices], device=self.block.device).long()

    def fault(self, streams: Sequence[str] = ("reward",)) -> Fault | None:
        """Reads one flag from the device, and copies the arrays only to describe a fault."""
        sound = [self._torch.isfinite(numbers).all() for numbers in self._floats]
        for _, rows, low, count in self._discrete:
            sound.append((((rows >= low) & (rows < low + count)).all(1) | ~self.valid).all())
        if self._torch.stack(sound).all():
            return None
        copied = StepBuffers(self.spaces, self.num_envs, self.reward.shape[1])
        copied.block[:] = on_host(self.block)
        return copied.fault(streams)
