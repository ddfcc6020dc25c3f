"""The networks that read a single text. They apply dropout only if given a key."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from jaxrat.core.batch import Batch, Units, units_of
from jaxrat.core.method import EMBEDDINGS, FROZEN, Architecture
from jaxrat.core.types import Params, PerUnit, Shift
from jaxrat.nets.elman import Elman, LaiRCNN
from jaxrat.nets.encoders import Bidirectional, Convolution
from jaxrat.nets.layers import POOLINGS, Gates, States, embed, pool_by_unit, weighted_mean
from jaxrat.nets.rcnn import Carry, rcnn_cell
from jaxrat.objectives.gates import Decide
from jaxrat.pretrained.dropout import dropout, dropout_by_row
from jaxrat.pretrained.transformer import SharedWeights, Transformer

ENCODERS = ("lstm", "gru", "rnn", "rcnn", "lai_rcnn", "conv")

Vectors = States | SharedWeights

_glorot = nn.initializers.glorot_uniform()

SIMILARITIES = ("additive", "dot")


class Encoding(NamedTuple):
    """How a player reads a text. `encoder` is one of `ENCODERS`, or the sizes of a transformer.

    If it `drops_states`, dropout is on what its head reads, and not on the word vectors.
    A transformer trains its top `tuned` layers, and if it `cuts`, it leaves dropped words out.
    """

    encoder: str | Architecture
    size: int
    kernel_size: int
    layer_norm: bool
    dropout: float
    drops_states: bool = False
    tuned: int | None = None
    cuts: bool = False

    def embed(self, params: Params, batch: Batch, shift: Shift | None = None) -> Vectors:
        """Returns a vector for each word, or the weights that a transformer embeds with."""
        if isinstance(self.encoder, Architecture):
            return SharedWeights(params[EMBEDDINGS], params.get(FROZEN), shift)
        vectors = embed(params[EMBEDDINGS], batch)
        return vectors if shift is None else vectors + batch.packing.pack(shift)

    def network(self) -> nn.Module:
        if isinstance(self.encoder, Architecture):
            return Transformer(self.encoder, self.dropout, self.tuned, self.cuts)
        if self.encoder == "conv":
            return Convolution(self.size, self.kernel_size)
        if self.encoder == "lai_rcnn":
            return LaiRCNN(self.size)
        return Elman(self.size) if self.encoder == "rnn" else Bidirectional(self.encoder, self.size)


class _Player(nn.Module):
    """An encoder, with an optional layer norm and a linear `head`."""

    encoding: Encoding
    outputs: int

    def setup(self) -> None:
        self.encoder = self.encoding.network()
        self.norm = nn.LayerNorm(epsilon=1e-5)
        self.head = nn.Dense(self.outputs, kernel_init=_glorot)

    def read(
        self, vectors: Vectors, batch: Batch, gates: Gates | None, key: PRNGKeyArray | None
    ) -> States:
        if isinstance(vectors, SharedWeights):
            return self._normalise(self.encoder(vectors, batch, gates, key).words)
        if not self.encoding.drops_states:
            vectors = dropout_by_row(key, vectors, self.encoding.dropout)
        packed_gates = None if gates is None else batch.packing.pack(gates)
        return self._normalise(self.encoder(vectors, batch.packing, packed_gates))

    def _normalise(self, states: Array) -> Array:
        return self.norm(states) if self.encoding.layer_norm else states


class Selector(_Player):
    """Reads the whole text, and gives each unit `outputs` numbers: the parameters of its gate.

    With a `memory` of that size, they are followed by the unit's input to `Memory`.
    If `hierarchical`, a word's outputs are its sentence's outputs plus a term that starts at 0.
    """

    memory: int = 0
    hierarchical: bool = False

    def setup(self) -> None:
        super().setup()
        self.to_memory = nn.Dense(3 * self.memory, use_bias=False, kernel_init=_glorot)
        self.word_head = nn.Dense(self.outputs, use_bias=False, kernel_init=nn.initializers.zeros)

    def __call__(
        self, vectors: Vectors, units: Units, key: PRNGKeyArray | None = None
    ) -> Float[Array, "texts units outputs"]:
        states = self.read(vectors, units.batch, None, key)
        if self.encoding.drops_states and key is not None:
            states = dropout_by_row(jax.random.fold_in(key, 1), states, self.encoding.dropout)
        batch = units.batch
        if units.by_sentence:
            return self._project(self.head, pool_by_unit(states, units))
        if not self.hierarchical:
            return batch.packing.unpack(self._project(self.head, states))
        sentences = self.head(pool_by_unit(states, units_of(batch, "sentence")))
        shared = jnp.take_along_axis(sentences, batch.sentences[..., None], axis=1)
        words = batch.packing.unpack(self._project(self.word_head, states))
        return words.at[..., : self.outputs].add(shared)

    def _project(self, head: nn.Module, states: Array) -> Array:
        outputs = head(states)
        return jnp.concatenate([outputs, self.to_memory(states)], -1) if self.memory else outputs


class Predictor(_Player):
    """Classifies gated word vectors. A word whose gate is 0 cannot reach the logits."""

    pooling: str

    def __call__(
        self,
        vectors: Vectors,
        batch: Batch,
        gates: Gates | None = None,
        key: PRNGKeyArray | None = None,
        weights: Gates | None = None,
    ) -> Float[Array, "texts classes"]:
        input_key, output_key = (None, None) if key is None else jax.random.split(key)
        if weights is not None:
            summary = weighted_mean(self.read(vectors, batch, gates, input_key), batch, weights)
        elif self.pooling == "model":
            summary = self._normalise(self.encoder(vectors, batch, gates, input_key).texts)
        else:
            states = self.read(vectors, batch, gates, input_key)
            summary = POOLINGS[self.pooling](states, batch, gates)
        return self.head(dropout(output_key, summary, self.encoding.dropout))


class Voter(_Player):
    """Gives each word its state, and what the head makes of that state, without the bias."""

    def __call__(
        self, vectors: Vectors, batch: Batch, key: PRNGKeyArray | None = None
    ) -> tuple[States, Float[Array, "steps rows classes"]]:
        input_key, output_key = (None, None) if key is None else jax.random.split(key)
        states = self.read(vectors, batch, None, input_key)
        votes = self.head(dropout_by_row(output_key, states, self.encoding.dropout))
        return states, votes - self.head(jnp.zeros_like(states[:1, :1]))


class AttentionHead(nn.Module):
    """Classifies the units' states, weighted by attention that sums to 1."""

    classes: int
    dropout_rate: float

    @nn.compact
    def __call__(
        self, states: States, units: Units, attention: Gates, key: PRNGKeyArray | None = None
    ) -> Float[Array, "texts classes"]:
        summary = (attention[..., None] * pool_by_unit(states, units)).sum(axis=1)
        head = nn.Dense(self.classes, kernel_init=_glorot, name="head")
        return head(dropout(key, summary, self.dropout_rate))


class Memory(nn.Module):
    """Dependent gates: equation 16 of Bastings et al. (2019), with an RCNN for the state s.

        outputs_i = f(h_i, s_i-1);  z_i = decide(outputs_i, u_i);  s_i = rnn([h_i, z_i], s_i-1)

    f and the RCNN's input maps are linear, so their terms in h_i come ready made, as `features`.
    """

    size: int

    @nn.compact
    def __call__(
        self, features: Float[Array, "texts units outputs+3*size"], decide: Decide, noise: PerUnit
    ) -> tuple[PerUnit, Float[Array, "texts units outputs"]]:
        """Returns the gates, and the outputs that each was decided from."""
        glorot, zeros, size = nn.initializers.glorot_uniform(), nn.initializers.zeros, self.size
        count = features.shape[-1] - 3 * size
        # `recall` is zero, so that the gates start out independent, as a warm start leaves them.
        recall = self.param("recall", zeros, (size, count))
        gate_weights = self.param("gate", glorot, (1, 3 * size))
        weights = self.param("recurrent", glorot, (size, size))
        decay_bias = jnp.pad(self.param("decay_bias", zeros, (size,)), (0, 2 * size))
        bias = self.param("bias", zeros, (size,))

        @jax.checkpoint  # Recomputing a step is cheaper than stacking its many small residuals.
        def step(state: Carry, now: tuple[Array, ...]) -> tuple[Carry, tuple[Array, Array]]:
            independent, projected, u = now
            outputs = independent + state[0] @ recall
            z = decide(outputs, u)
            return rcnn_cell(state, projected + z[:, None] * gate_weights, weights, bias), (
                z,
                outputs,
            )

        independent, projected = jnp.split(features.swapaxes(0, 1), [count], axis=-1)
        blank = jnp.zeros((features.shape[0], size), features.dtype)
        inputs = independent, projected + decay_bias[None, None], noise.T
        _, (z, outputs) = jax.lax.scan(step, (blank, blank, blank), inputs)
        return z.T, outputs.swapaxes(0, 1)


class Scorer(nn.Module):
    """The similarity phi between a word's state and a learnt query, whose softmax is the attention.

    `additive` is v . tanh(W1 h + W2 Q), with W2 Q as a bias. `dot` is h . Q / sqrt(m).
    """

    similarity: str

    @nn.compact
    def __call__(self, states: States) -> Float[Array, "steps rows"]:
        size = states.shape[-1]
        if self.similarity == "dot":
            return states @ self.param("query", nn.initializers.normal(1.0), (size,)) / size**0.5
        hidden = jnp.tanh(nn.Dense(max(size // 2, 1), name="hidden")(states))
        return nn.Dense(1, use_bias=False, name="v")(hidden)[..., 0]
