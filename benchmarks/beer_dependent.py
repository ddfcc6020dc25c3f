"""The baseline: HardKuma with dependent gates on beer ratings, as one would write it in PyTorch.

PyTorch has no RCNN, so the recurrences are Python loops, with every input product taken first.
"""

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks.sst_hardkuma import noise, p_nonzero, quantile, shapes
from benchmarks.torch_training import Constraint, TorchBatch
from jaxrat.methods.rationale.options import DependentConfig

State = tuple[Tensor, Tensor, Tensor]


class RCNN(nn.Module):
    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.input = nn.Linear(features, 3 * size, bias=False)
        self.recurrent = nn.Linear(size, size)
        self.bias = nn.Parameter(torch.zeros(size))

    def start(self, texts: int) -> State:
        zeros = self.bias.new_zeros(texts, len(self.bias))
        return zeros, zeros, zeros

    def step(self, projected: Tensor, state: State) -> State:
        (hidden, c1, c2), (x_decay, x1, x2) = state, projected.chunk(3, -1)
        decay = torch.sigmoid(x_decay + self.recurrent(hidden))
        c1, c2 = torch.lerp(x1, c1, decay), torch.lerp(c1 + x2, c2, decay)
        return torch.tanh(c2 + self.bias), c1, c2

    def forward(self, inputs: Tensor, read: Tensor) -> Tensor:
        state, states = self.start(len(inputs)), []
        for projected, seen in zip(self.input(inputs).unbind(1), read.T[..., None], strict=True):
            pairs = zip(self.step(projected, state), state, strict=True)
            hidden, c1, c2 = (torch.where(seen, new, old) for new, old in pairs)
            state = hidden, c1, c2
            states.append(hidden)
        return torch.stack(states, 1)


class Encoder(nn.Module):
    def __init__(self, features: int, size: int) -> None:
        super().__init__()
        self.ahead, self.back = RCNN(features, size), RCNN(features, size)
        self.norm = nn.LayerNorm(2 * size)

    def forward(self, inputs: Tensor, read: Tensor) -> Tensor:
        back = self.back(inputs.flip(1), read.flip(1)).flip(1)
        return self.norm(torch.cat([self.ahead(inputs, read), back], -1))


class Baseline(nn.Module):
    def __init__(self, config: DependentConfig, table: np.ndarray, ratings: int) -> None:
        super().__init__()
        size, hidden, memory = table.shape[1], config.hidden_size, config.memory_size
        self.embed = nn.Embedding.from_pretrained(torch.tensor(table), freeze=True)
        self.dropout = nn.Dropout(config.dropout)
        self.selector, self.predictor = Encoder(size, hidden), Encoder(size, hidden)
        self.selector_head = nn.Linear(2 * hidden, 2)
        self.predictor_head = nn.Linear(2 * hidden, ratings)
        self.memory, self.recall = RCNN(2 * hidden, memory), nn.Linear(memory, 2, bias=False)
        self.gate = nn.Parameter(torch.zeros(3 * memory))
        self.selection = Constraint(config, config.selection)
        self.transitions = Constraint(config, config.transitions, at_most=True)

    def forward(self, batch: TorchBatch, u: Tensor | None = None) -> Tensor:
        """Returns the loss under the gates that the uniform noise `u` draws."""
        vectors, valid = self.embed(batch.ids), batch.valid
        states = self.selector(self.dropout(vectors), valid)
        z, q = self._gates(states, noise(batch) if u is None else u)
        kept = valid & (z > 0)
        states = self.predictor(self.dropout(vectors) * z[..., None], kept)
        peaks = states.masked_fill(~kept[..., None], -torch.inf).amax(1)
        logits = self.predictor_head(self.dropout(peaks.nan_to_num(neginf=0)))

        switches = q[:, :-1] * (1 - q[:, 1:]) + (1 - q[:, :-1]) * q[:, 1:]
        counts = (q * valid).sum(-1), (switches * valid[:, 1:]).sum(-1)
        rate, switching = ((count / valid.sum(-1)).mean() for count in counts)
        error = nn.functional.mse_loss(logits.sigmoid(), batch.labels)
        return error + self.selection(rate) + self.transitions(switching)

    def _gates(self, states: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the gates z, and each one's P(z > 0) given the gates before it."""
        state, gates, outputs = self.memory.start(len(u)), [], []
        columns = (x.unbind(1) for x in (self.selector_head(states), self.memory.input(states), u))
        for independent, projected_state, u_now in zip(*columns, strict=True):
            outputs.append(independent + self.recall(state[0]))
            gates.append(quantile(u_now, *shapes(outputs[-1])))
            state = self.memory.step(projected_state + gates[-1][:, None] * self.gate, state)
        return torch.stack(gates, 1), p_nonzero(*shapes(torch.stack(outputs, 1)))
