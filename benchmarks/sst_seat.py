"""The baseline: the student's step of jaxrat's default SEAT, as one would write it in PyTorch."""

import copy
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.torch_training import TorchBatch
from jaxrat.methods.attention.seat import SeatConfig, term_weights


class Attention(nn.Module):
    def __init__(self, size: int, hidden: int, classes: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(size, hidden, bidirectional=True, batch_first=True)
        self.hidden, self.v = nn.Linear(2 * hidden, hidden), nn.Linear(hidden, 1, bias=False)
        self.head = nn.Linear(2 * hidden, classes)

    def forward(self, vectors: Tensor, batch: TorchBatch) -> tuple[Tensor, Tensor]:
        """The states, and the attention."""
        packed = pack_padded_sequence(vectors, batch.lengths, True, enforce_sorted=False)
        states = pad_packed_sequence(self.encoder(packed)[0], batch_first=True)[0]
        scores = self.v(self.hidden(states).tanh())[..., 0]
        return states, scores.masked_fill(~batch.valid, -torch.inf).softmax(-1)

    def logits(self, states: Tensor, attention: Tensor) -> Tensor:
        return self.head((attention[:, None] @ states)[:, 0])


class Baseline(nn.Module):
    def __init__(self, config: SeatConfig, table: np.ndarray, classes: int) -> None:
        super().__init__()
        self.config, self.deviation = config, float(table[1:].std())
        self.embed = nn.Embedding.from_pretrained(torch.tensor(table), freeze=True)
        self.dropout = nn.Dropout(config.dropout)
        self.student = Attention(table.shape[1], config.hidden_size, classes)
        self.teacher = copy.deepcopy(self.student).requires_grad_(False)

    def forward(self, batch: TorchBatch) -> Tensor:
        config, student, vectors = self.config, self.student, self.embed(batch.ids)
        with torch.no_grad():
            old_states, old_w = self.teacher(vectors, batch)
            old = self.teacher.logits(old_states, old_w).softmax(-1)
        # One draw of dropout serves the clean and the attacked passes.
        kept = self.dropout(torch.ones_like(vectors))
        kept_states = self.dropout(torch.ones_like(old_states))

        def read(x: Tensor) -> tuple[Tensor, Tensor]:
            states, w = student(kept * x, batch)
            return kept_states * states, w

        states, w = read(vectors)
        logits = student.logits(states, w)

        def change(moved: Tensor) -> Tensor:
            return cross_entropy(student.logits(states, moved), logits.softmax(-1))

        def error(x: Tensor) -> Tensor:
            return cross_entropy(student.logits(*read(x)), batch.labels)

        radius, words = config.embedding_radius * self.deviation, batch.valid[..., None]
        shaken = read(vectors + pgd(error, vectors, radius, config.pgd_steps, words))
        terms = {
            "closeness": cross_entropy(logits, old),
            "topk": surrogate(old_w, w, config.top_k, batch.valid),
            "stability": change(w + pgd(change, w, config.radius, config.pgd_steps, batch.valid)),
            "embedding": cross_entropy(student.logits(*shaken), batch.labels),
            "consistency": surrogate(w, shaken[1], config.top_k, batch.valid),
        }
        return torch.stack(
            [weight * terms[name] for name, weight in term_weights(config).items()]
        ).sum()


def pgd(
    objective: Callable[[Tensor], Tensor], x: Tensor, radius: float, steps: int, mask: Tensor
) -> Tensor:
    """In L2, from a random start."""

    def unit(values: Tensor) -> Tensor:
        return normalize((values * mask).flatten(1)).view_as(x)

    delta = radius * unit(torch.randn_like(x))
    for _ in range(steps):
        [slope] = torch.autograd.grad(objective(x.detach() + delta.requires_grad_()), delta)
        delta = (delta.detach() + 2 * radius / steps * unit(slope)).renorm(2, 0, radius)
    return delta


def surrogate(a: Tensor, b: Tensor, k: int, valid: Tensor) -> Tensor:
    gaps, k = (a - b).abs(), min(k, a.shape[1])
    total = sum(gaps.gather(1, w.topk(k).indices).sum(-1) for w in (a, b))
    return (total / (2 * valid.sum(-1).clamp(max=k))).mean()
