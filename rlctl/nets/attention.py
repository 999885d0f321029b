"""An encoder for a table with a row for each entity. The order of the rows has no effect on it."""

import torch
from torch import Tensor, nn

from rlctl.nets.layers import Dense

WIDTH, HEADS = 64, 4


class Attention(nn.Module):
    """Two rounds of a dense layer on each row, and attention pooling (Lee et al., 2019).

    The first round also sees the `context`, which is the observation's vector entries, and the
    second what the first one pooled. So a row can be judged against the agent, and against the
    other rows, at a cost that grows only as their number does.
    """

    width = 2 * WIDTH

    def __init__(self, columns: int, context: int) -> None:
        super().__init__()
        self.first, self.second = Round(columns, context), Round(WIDTH, WIDTH)

    def forward(self, table: Tensor, context: Tensor | None) -> Tensor:
        """[batch, rows, columns] and [batch, context] to [batch, width]."""
        rows, first = self.first.forward(table, context)
        _, second = self.second.forward(rows, first)
        return torch.cat([first, second], 1)


class Round(nn.Module):
    def __init__(self, columns: int, context: int) -> None:
        super().__init__()
        self.from_row = Dense(columns, WIDTH, gain=max(2, WIDTH / columns) ** 0.5)
        self.from_context = Dense(context, WIDTH, gain=1) if context else None
        self.scores = Dense(WIDTH, HEADS, gain=1)

    def forward(self, table: Tensor, context: Tensor | None) -> tuple[Tensor, Tensor]:
        """The new rows, and each head's weighted mean of its part of them."""
        count = table.shape[1]
        rows = self.from_row(table.flatten(0, 1)).view(-1, count, WIDTH)
        if self.from_context:
            rows = rows + self.from_context(context)[:, None]
        rows = rows.relu()
        weights = self.scores(rows.flatten(0, 1)).view(-1, count, HEADS).log_softmax(1).exp()
        pooled = (rows.unflatten(2, (HEADS, -1)) * weights[..., None]).sum(1)
        return rows, pooled.flatten(1)
