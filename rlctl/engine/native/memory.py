"""Lets temporaries share memory."""

from collections import defaultdict
from collections.abc import Sequence

import torch
from torch import Tensor

from rlctl.engine.recording import storage_of


def reuse_memory(steps: Sequence[Sequence[Tensor]], temporaries: set[int]) -> None:
    """Moves each temporary into the memory of one that is finished with, to stay in the cache.

    `steps` lists the tensors that each step uses, in the order in which the steps run.
    """
    uses = [[(storage_of(t), t) for t in tensors] for tensors in steps]
    last_use = {memory: index for index, used in enumerate(uses) for memory, _ in used}
    homes: dict[int, torch.UntypedStorage] = {}
    free: dict[int, list[torch.UntypedStorage]] = defaultdict(list)
    for index, used in enumerate(uses):
        for memory, tensor in used:
            if memory in temporaries:
                if memory not in homes:
                    own = tensor.untyped_storage()
                    homes[memory] = free[own.nbytes()].pop() if free[own.nbytes()] else own
                tensor.set_(homes[memory], tensor.storage_offset(), tensor.shape, tensor.stride())
        for memory in dict.fromkeys(m for m, _ in used if m in homes and last_use[m] == index):
            free[homes[memory].nbytes()].append(homes[memory])
