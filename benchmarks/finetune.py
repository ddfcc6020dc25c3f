"""The baseline: a `transformers` encoder under a linear head, with all of its layers learning."""

from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor, nn

from benchmarks.torch_training import TorchBatch


class Baseline(nn.Module):
    """As in jaxrat, the table of pieces is frozen, and attention has no dropout of its own."""

    def __init__(self, config: Any, table: np.ndarray, classes: int) -> None:
        super().__init__()
        rates = {"hidden_dropout_prob": config.dropout, "attention_probs_dropout_prob": 0.0}
        self.encoder = load_encoder(config.encoder.removeprefix("hf:"), **rates).train()
        self.encoder.get_input_embeddings().requires_grad_(False)
        self.dropout, self.head = nn.Dropout(config.dropout), nn.Linear(table.shape[1], classes)

    def forward(self, batch: TorchBatch) -> Tensor:
        summary = summaries(self.encoder, batch.ids, batch.valid)
        return nn.functional.cross_entropy(self.head(self.dropout(summary)), batch.labels)


def load_encoder(model: str, attention: str = "sdpa", **options: Any) -> Any:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.AutoModel.from_pretrained(
        model, add_pooling_layer=False, attn_implementation=attention, **options
    )


def summaries(encoder: Any, ids: Tensor, valid: Tensor) -> Tensor:
    """The mean of each text's states."""
    states = encoder(input_ids=ids, attention_mask=valid).last_hidden_state
    return torch.sum(states * valid[..., None], 1) / valid.sum(1, keepdim=True)
