"""Opens a decoder from the hub or a folder, and scores the tokens that follow a prompt."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from jaxrat.errors import JaxratError
from jaxrat.pretrained import hub
from jaxrat.pretrained.architecture import report_unsupported
from jaxrat.pretrained.decoders.chat import ChatTokenizer
from jaxrat.pretrained.decoders.network import Decoder, Gates, Ids, Reading, pad
from jaxrat.pretrained.decoders.weights import read_weights, settings_of, sizes_of
from jaxrat.pretrained.hub import HubModel

ADVICE = (
    "To explain it as a classifier, wrap it in a function from texts to probabilities, and give "
    "that as the `model`."
)


def read_decoder(model: HubModel) -> Decoder:
    with report_unsupported(model.name, ADVICE):
        with model.blame():
            sizes = sizes_of(settings := settings_of(model.config))
        return Decoder(sizes, read_weights(model, settings, sizes))


class LanguageModel:
    """A decoder that predicts the next token, with its tokenizer and chat template."""

    def __init__(self, model: HubModel) -> None:
        self._source, self.commit = model.name, hub.commit_of(model.name)
        self.name = "hf:" + model.name.removesuffix(f"@{self.commit}")
        self.decoder, self.tokenizer = read_decoder(model), ChatTokenizer(model)
        model.first_rows(self.decoder.weights["table"][:, :0], self.tokenizer.rows)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the model's name, and not its weights."""
        return _open_again, (self._source,)

    def require_room(self, tokens: int, what: str) -> None:
        """Refuses more tokens than the model has positions for."""
        if tokens > (most := self.decoder.sizes.positions):
            raise JaxratError(
                f"{what} {tokens:,} tokens, but {self.name} reads only {most:,}. Shorten it, or "
                "choose a model that reads more."
            )

    def score(
        self,
        ids: Ids,
        first: int,
        past: Reading | None,
        gates: Gates | None = None,
        gated: int | None = None,
    ) -> tuple[Float[Array, " padded"], Reading]:
        """Returns the log-probability of each token from index `first` on, and the reading.

        Any `gates` act on the attention that the tokens from index `gated` on pay.
        """
        start = first - 1 if gated is None else min(gated, first - 1)
        reading = self.decoder.read(ids[:-1], start, past, gates)
        places = np.arange(first - 1, len(ids) - 1)
        return self.decoder.log_probabilities(reading, places, ids[first:]), reading


def _open_again(name: str) -> LanguageModel:
    return LanguageModel(HubModel(name))


def pad_gates(gates: Float[np.ndarray, "rows tokens"]) -> Float[np.ndarray, "more_rows padded"]:
    """Pads both axes with open gates. A lone row is padded too, to compile as several rows do."""
    return pad(pad(np.vstack([gates, np.ones_like(gates[:1])]), 1.0).T, 1.0).T


def gate_gradient(
    function: Callable[[Array], Array],
    gates: Float[np.ndarray, "rows tokens"],
    weights: Callable[[np.ndarray], np.ndarray],
) -> Float[np.ndarray, "rows tokens"]:
    """Returns the gradient in the gates of a weighted sum of the function's values.

    The function gets padded gates, and `weights` gives each value's weight from the values.
    """
    values, pull_back = jax.vjp(function, pad_gates(gates))
    [slopes] = pull_back(np.float32(weights(np.asarray(values))))
    return np.asarray(slopes, float)[: len(gates), : gates.shape[1]]
