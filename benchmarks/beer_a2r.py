"""The baseline: jaxrat's default A2R for beer, as one would write it in PyTorch."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from benchmarks.torch_training import TorchBatch
from jaxrat.methods.rationale.a2r import A2RConfig


class Baseline(nn.Module):
    def __init__(self, config: A2RConfig, table: np.ndarray, classes: int) -> None:
        super().__init__()
        size, hidden = table.shape[1], config.hidden_size
        self.config = config
        self.embed = nn.Embedding.from_pretrained(torch.tensor(table), freeze=True)
        self.dropout = nn.Dropout(config.dropout)
        self.selector = nn.GRU(size, hidden, bidirectional=True, batch_first=True)
        self.selector_head = nn.Linear(2 * hidden, 1)
        self.encoder = nn.Conv1d(size, hidden, config.kernel_size, padding="same")
        self.hard_head, self.soft_head = nn.Linear(hidden, classes), nn.Linear(hidden, classes)

    def forward(self, batch: TorchBatch, chosen: Tensor | None = None) -> Tensor:
        """The loss, with each text's sentence drawn unless it is `chosen`."""
        ids, sentences, valid, labels, lengths = batch
        counts = sentences.amax(1, keepdim=True) + 1
        real = torch.arange(int(counts.max()), device=ids.device) < counts
        vectors = self.embed(ids)

        packed = pack_padded_sequence(self.dropout(vectors), lengths, True, enforce_sorted=False)
        states = pad_packed_sequence(self.selector(packed)[0], batch_first=True)[0]
        scores = self.selector_head(_by_sentence(states, sentences, valid))[..., 0]
        alpha = scores.masked_fill(~real, -math.inf).softmax(-1)
        if chosen is None:
            law = (1 - self.config.exploration) * alpha + self.config.exploration * real / counts
            chosen = torch.multinomial(law, 1)
        mask = (valid & (sentences == chosen))[..., None]

        f_r = self.hard_head(self.dropout((self._read(vectors * mask) * mask).amax(1)))
        pooled = _by_sentence(self._read(vectors), sentences, valid)
        f_a = self.soft_head(self.dropout((alpha[..., None] * pooled).sum(1)))
        log_p = torch.stack([f_r, f_a]).log_softmax(-1)
        js = (log_p.exp() * (log_p - log_p.logsumexp(0) + math.log(2))).sum(-1).mean()
        return cross_entropy(f_r, labels) + cross_entropy(f_a, labels) + self.config.js_weight * js

    def _read(self, vectors: Tensor) -> Tensor:
        return self.encoder(self.dropout(vectors).transpose(1, 2)).relu().transpose(1, 2)


def _by_sentence(states: Tensor, sentences: Tensor, valid: Tensor) -> Tensor:
    slots = int(sentences.max()) + 1
    index = sentences.masked_fill(~valid, slots)[..., None].expand_as(states)
    pooled = states.new_zeros(len(states), slots + 1, states.shape[-1])
    return pooled.scatter_reduce(1, index, states, "amax", include_self=False)[:, :-1]
