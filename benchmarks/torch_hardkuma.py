"""The baseline: jaxrat's default HardKuma model, as one would write it in PyTorch."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence, pad_sequence

from jaxrat.data.batching import Encoded
from jaxrat.methods.cooperative import GameConfig

TorchBatch = tuple[Tensor, Tensor, Tensor]  # Padded ids, lengths and labels.


class HardKuma(nn.Module):
    def __init__(self, config: GameConfig, table: np.ndarray, classes: int) -> None:
        super().__init__()
        size, hidden = table.shape[1], config.hidden_size
        self.embed = nn.Embedding.from_pretrained(torch.tensor(table), freeze=True)
        self.dropout = nn.Dropout(config.dropout)
        self.selector = nn.LSTM(size, hidden, bidirectional=True, batch_first=True)
        self.selector_head = nn.Linear(2 * hidden, 2)
        self.predictor = nn.LSTM(size, hidden, bidirectional=True, batch_first=True)
        self.predictor_head = nn.Linear(2 * hidden, classes)

    def forward(self, ids: Tensor, lengths: Tensor, u: Tensor) -> tuple[Tensor, Tensor]:
        """The logits under the gates that uniform noise `u` draws, and the expected rate."""
        valid = torch.arange(ids.shape[1]) < lengths[:, None]
        vectors = self.embed(ids)
        states = _read(self.selector, self.dropout(vectors), lengths, padding=0.0)
        a, b = nn.functional.softplus(self.selector_head(states)).clamp(1e-6, 100).unbind(-1)
        kumaraswamy = (1 - (1 - u) ** (1 / b)) ** (1 / a)
        z = (1.2 * kumaraswamy - 0.1).clamp(0, 1)
        p_nonzero = (1 - (1 / 12) ** a) ** b

        states = _read(self.predictor, self.dropout(vectors) * z[..., None], lengths, padding=-1.0)
        logits = self.predictor_head(self.dropout(states.max(dim=1).values))
        return logits, ((p_nonzero * valid).sum(-1) / lengths).mean()


def _read(lstm: nn.LSTM, inputs: Tensor, lengths: Tensor, padding: float) -> Tensor:
    packed = pack_padded_sequence(inputs, lengths, batch_first=True, enforce_sorted=False)
    return pad_packed_sequence(lstm(packed)[0], batch_first=True, padding_value=padding)[0]


def batch_members(data: Encoded, batch_size: int, by_length: bool) -> Iterator[np.ndarray]:
    """Endless epochs of shuffled batches. With `by_length`, a batch's texts are of one length."""
    rng = np.random.default_rng(0)
    while True:
        order = rng.permutation(len(data.lengths))
        if by_length:
            order = order[np.argsort(data.lengths[order], kind="stable")]
        for start in rng.permutation(range(0, len(order), batch_size)):
            yield order[start : start + batch_size]


def batches(data: Encoded, batch_size: int, by_length: bool) -> Iterator[TorchBatch]:
    texts = torch.tensor(data.ids[:, 0], dtype=torch.long).split(data.lengths.tolist())
    lengths, labels = torch.tensor(data.lengths), torch.tensor(data.labels, dtype=torch.long)
    for chosen in batch_members(data, batch_size, by_length):
        ids = pad_sequence([texts[i] for i in chosen], batch_first=True)
        yield ids, lengths[chosen], labels[chosen]


class Training:
    def __init__(self, config: GameConfig, table: np.ndarray, classes: int) -> None:
        torch.manual_seed(0)
        self.config, self.model = config, HardKuma(config, table, classes)
        self.weights = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizer = torch.optim.Adam(
            self.weights, config.learning_rate, weight_decay=config.weight_decay
        )
        self.multiplier = torch.zeros(())

    def step(self, batch: TorchBatch) -> int:
        """Trains on the batch, and returns its number of real tokens."""
        ids, lengths, labels = batch
        logits, rate = self.model(ids, lengths, torch.empty(ids.shape).uniform_(0.001, 0.999))
        violation = rate - self.config.selection
        penalty = self.multiplier * violation + self.config.damping * violation**2 / 2
        loss = nn.functional.cross_entropy(logits, labels) + penalty
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.weights, self.config.clip_norm, error_if_nonfinite=True)
        self.optimizer.step()
        self.multiplier = self.multiplier + self.config.multiplier_rate * violation.detach()
        return int(lengths.sum())
