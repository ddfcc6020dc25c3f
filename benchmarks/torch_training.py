"""What the PyTorch baselines share: batches, the multipliers and the optimizer."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from jaxrat.data.batching import Encoded


class TorchBatch(NamedTuple):
    """`lengths` stay on the CPU, where packed sequences need them."""

    ids: Tensor
    sentences: Tensor
    valid: Tensor
    labels: Tensor
    lengths: Tensor


def padded(data: Encoded, members: np.ndarray, device: str = "cpu") -> TorchBatch:
    rows = [np.s_[data.starts[i] : data.starts[i] + data.lengths[i]] for i in members]
    ids, sentences = (
        pad_sequence([torch.from_numpy(column[row]) for row in rows], batch_first=True).long()
        for column in (data.ids[:, 0], data.sentences)
    )
    lengths, labels = torch.tensor(data.lengths[members]), torch.tensor(data.labels[members])
    valid = torch.arange(ids.shape[1]) < lengths[:, None]
    parts = ids, sentences, valid, labels if labels.is_floating_point() else labels.long()
    return TorchBatch._make([*(part.to(device) for part in parts), lengths])


def batches(data: Encoded, batch_size: int, by_length: bool, device: str) -> Iterator[TorchBatch]:
    """Endless epochs of shuffled batches. With `by_length`, a batch's texts are of one length."""
    rng = np.random.default_rng(0)
    while True:
        order = rng.permutation(len(data.lengths))
        if by_length:
            order = order[np.argsort(data.lengths[order], kind="stable")]
        for start in rng.permutation(range(0, len(order), batch_size)):
            yield padded(data, order[start : start + batch_size], device)


class Constraint(nn.Module):
    """An augmented Lagrangian term, which moves its multiplier as it is called."""

    def __init__(self, config: Any, target: float, at_most: bool = False) -> None:
        super().__init__()
        self.config, self.target, self.at_most = config, target, at_most
        self.register_buffer("multiplier", torch.zeros(()), persistent=False)

    def forward(self, rate: Tensor) -> Tensor:
        old: Tensor = self.multiplier
        violation, damping = rate - self.target, self.config.damping
        active = torch.maximum(violation, -old / damping) if self.at_most else violation
        new = old + self.config.multiplier_rate * violation.detach()
        self.multiplier: Tensor = new.clamp(min=0) if self.at_most else new
        return old * active + damping * active**2 / 2


class Training:
    """`model` maps a batch to its loss."""

    def __init__(self, model: nn.Module, config: Any) -> None:
        self.model, self.clip_norm = model, config.clip_norm
        self.weights = [weight for weight in model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.Adam(
            self.weights, config.learning_rate, weight_decay=config.weight_decay, fused=True
        )

    def run(self, turn: Iterator[TorchBatch]) -> int:
        """Trains on the batches, and returns their number of real tokens."""
        tokens = 0
        for batch in turn:
            self.optimizer.zero_grad()
            loss = self.model(batch)
            loss.backward()
            if self.clip_norm:
                nn.utils.clip_grad_norm_(self.weights, self.clip_norm, foreach=True)
            self.optimizer.step()
            tokens += int(batch.lengths.sum())
        if not loss.isfinite():  # It also waits for a GPU to finish.
            raise FloatingPointError("The baseline diverged, so its speed means nothing.")
        return tokens
