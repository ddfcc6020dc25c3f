"""The baseline: HardKuma with its paper's LSTM, as one would write it in PyTorch."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.torch_training import Constraint, TorchBatch
from jaxrat.methods.rationale.options import DependentConfig


class Baseline(nn.Module):
    def __init__(self, config: DependentConfig, table: np.ndarray, classes: int) -> None:
        super().__init__()
        size, hidden = table.shape[1], config.hidden_size
        self.embed = nn.Embedding.from_pretrained(torch.tensor(table), freeze=True)
        self.dropout = nn.Dropout(config.dropout)
        self.selector = nn.LSTM(size, hidden, bidirectional=True, batch_first=True)
        self.selector_head = nn.Linear(2 * hidden, 2)
        self.predictor = nn.LSTM(size, hidden, bidirectional=True, batch_first=True)
        self.predictor_head = nn.Linear(2 * hidden, classes)
        self.selection = Constraint(config, config.selection)

    def forward(self, batch: TorchBatch, u: Tensor | None = None) -> Tensor:
        """Returns the loss under the gates that the uniform noise `u` draws."""
        vectors = self.embed(batch.ids)
        states = _read(self.selector, self.dropout(vectors), batch.lengths, padding=0.0)
        a, b = shapes(self.selector_head(states))
        z = quantile(noise(batch) if u is None else u, a, b)
        gated = self.dropout(vectors) * z[..., None]
        states = _read(self.predictor, gated, batch.lengths, padding=-1.0)
        logits = self.predictor_head(self.dropout(states.max(dim=1).values))
        rate = ((p_nonzero(a, b) * batch.valid).sum(-1) / batch.valid.sum(-1)).mean()
        return nn.functional.cross_entropy(logits, batch.labels) + self.selection(rate)


def noise(batch: TorchBatch) -> Tensor:
    return torch.empty_like(batch.ids, dtype=torch.float32).uniform_(0.001, 0.999)


def shapes(outputs: Tensor) -> tuple[Tensor, Tensor]:
    a, b = nn.functional.softplus(outputs).clamp(1e-6, 100).unbind(-1)
    return a, b


def quantile(u: Tensor, a: Tensor, b: Tensor) -> Tensor:
    return (1.2 * (1 - (1 - u) ** (1 / b)) ** (1 / a) - 0.1).clamp(0, 1)


def p_nonzero(a: Tensor, b: Tensor) -> Tensor:
    return (1 - (1 / 12) ** a) ** b


def _read(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, padding: float) -> Tensor:
    packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True, padding_value=padding)[0]
