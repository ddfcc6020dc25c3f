"""Reads the sizes and weights of a pretrained transformer, from its family's names into ours."""

import re
import warnings
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from jaxrat.core.method import Architecture
from jaxrat.errors import JaxratError
from jaxrat.pretrained import sentence
from jaxrat.pretrained.architecture import FAMILIES, architecture_of, family_of, report_unsupported
from jaxrat.pretrained.family import Family, Unsupported
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.tensors import modern_name

TensorShape = tuple[int, ...]

# Checkpoints often hold buffers, and leftovers of pretraining, that no classifier reads.
_LEFTOVERS = re.compile(
    r"(.*\.)?(position_ids|token_type_ids|version|inv_freq)|final_logits_bias|config"
    r"|embeddings\.position_embeddings\.weight|pooler\.dense\.(weight|bias)|decoder\.(weight|bias)"
    r"|(cls\.(predictions|seq_relationship)|lm_head|(\w+_)?predictions|sop_classifier|loss\w*"
    r"|vocab_(transform|layer_norm|projector))\..*"
)
# Attention's memory grows with the square of a window.
_LONGEST_WINDOW = 1024
# The values are RoBERTa's spellings, which its files need not state.
_SPECIALS = {"cls_token": "<s>", "sep_token": "</s>", "mask_token": "<mask>"}
_ADVICE = "Give another `encoder`, such as hf:sentence-transformers/all-MiniLM-L6-v2."


def part_shapes(family: Family, architecture: Architecture) -> dict[str, TensorShape]:
    """Returns the weight's shape for each part of a layer, as [outputs, inputs] like PyTorch."""
    size, inner = architecture.size, architecture.inner_size
    kernels = {"widen": (inner * (1 + family.gated), size), "shrink": (size, inner)}
    return {
        p: (size,) if p.endswith("norm") else kernels.get(p, (size, size)) for p in family.parts
    }


class SavedTensors:
    """A model's saved tensors, but for its embedding table. It records which have been read."""

    def __init__(self, model: HubModel, family: Family, architecture: Architecture) -> None:
        self._model = model
        self._path, saved = model.read_tensors(lambda name: not name.endswith(family.tables))
        # A model that was saved with a head has a prefix, such as "bert.", on its other weights.
        first_norm = next((name for name in saved if f"{family.embedding_norm}." in name), "")
        prefix = first_norm.partition(family.embedding_norm)[0]
        tensors = {modern_name(name.removeprefix(prefix)): value for name, value in saved.items()}
        self.tensors = family.rewrite_tensors(tensors, architecture)
        self._unread = tensors.keys() & self.tensors.keys()

    def tensor(self, name: str, shape: TensorShape, rows: Any = np.s_[:]) -> np.ndarray:
        if name not in self.tensors or self.tensors[name][rows].shape != shape:
            raise self._mismatch_error(name)
        self._unread.discard(name)
        return self.tensors[name][rows]

    def affine(self, name: str, shape: TensorShape) -> dict[str, np.ndarray]:
        """Returns the weight and the bias of a dense layer or of a norm."""
        shapes = {"weight": shape, "bias": shape[:1]}
        return {kind: self.tensor(f"{name}.{kind}", each) for kind, each in shapes.items()}

    def layers(self, family: Family, architecture: Architecture) -> dict[int, Any]:
        """Returns each layer's weights, by the numbers in the family's `saved_layers`."""
        return {
            number: {
                part: self.affine(f"{family.layer.format(number)}.{family.parts[part]}", shape)
                for part, shape in part_shapes(family, architecture).items()
            }
            for number in family.saved_layers(architecture)
        }

    def outside_layers(self, family: Family, architecture: Architecture) -> dict[str, Any]:
        """Returns the weights that belong to no layer, such as positions and the first norm."""
        size, table_size = architecture.size, architecture.table_size
        weights: dict[str, Any] = {"norm": self.affine(family.embedding_norm, (table_size,))}
        weights |= {ours: self.tensor(*each) for ours, each in family.extras(architecture).items()}
        if family.positions:
            first = family.first_position(self._model.config)
            weights["positions"] = self.positions(family, architecture, first)
        if family.projection and architecture.projected_size:
            weights["projection"] = self.affine(family.projection, (size, table_size))
        if family.final_norm:
            weights |= {f"last_{k}": v for k, v in self.affine(family.final_norm, (size,)).items()}
        return weights

    def positions(
        self, family: Family, architecture: Architecture, first: int
    ) -> Float[np.ndarray, "positions table_size"]:
        """Returns the position embeddings from row `first` on, plus the first segment's vector."""
        assert family.positions
        count, size = architecture.positions, architecture.table_size
        rows = self.tensor(family.positions, (count, size), np.s_[first : first + count])
        return (
            rows + self.tensor(family.segments, (1, size), np.s_[:1]) if family.segments else rows
        )

    def table(
        self, family: Family, architecture: Architecture, rows: int
    ) -> Float[np.ndarray, "rows table_size"]:
        """Returns the embeddings of the first `rows` word pieces, in the file's precision."""
        _, tables = self._model.read_tensors(lambda x: x.endswith(family.tables), dtype=None)
        table = next(iter(tables.values()), np.zeros(0))
        if table.shape[1:] != (architecture.table_size,):
            raise self._mismatch_error(family.tables[0])
        return self._model.first_rows(table, rows)

    def refuse_unread(self, prefixes: tuple[str, ...] = ("",)) -> None:
        """Refuses weights under these prefixes that nothing has read, as an adapter's would be."""
        names = (name for name in self._unread if name.startswith(prefixes))
        if unread := sorted(name for name in names if not _LEFTOVERS.fullmatch(name)):
            listed = ", ".join(unread[:3]) + (", ..." if unread[3:] else "")
            raise Unsupported(f"has weights that jaxrat would not apply ({listed})")

    def _mismatch_error(self, name: str) -> JaxratError:
        return JaxratError(f"{self._path} has no {name} of the size that its config.json gives.")


def read_architecture(name: str) -> Architecture:
    """Returns an encoder's sizes and pooling, without fetching its weights."""
    return _read_architecture(HubModel(name))


def _read_architecture(model: HubModel) -> Architecture:
    with report_unsupported(model.name, _ADVICE):
        modules, config = sentence.later_modules(model), model.config
        with model.blame():
            if (family := family_of(config)).decoder:
                raise Unsupported(f"is a {config['model_type']} model, which needs its decoder too")
            architecture = architecture_of(config, family, _LONGEST_WINDOW)
        if modules is not None:
            longest = min(architecture.positions, sentence.longest_text(model))
            architecture = architecture._replace(positions=int(longest))
    return architecture._replace(pooling=sentence.pooling_of(model, modules))


def require_pooling(model: str, architecture: Architecture) -> None:
    """Refuses `pooling='model'` for a model whose pooling jaxrat cannot reproduce."""
    if architecture.pooling not in sentence.POOLINGS:
        raise JaxratError(
            f"hf:{model} makes a text's vector by {architecture.pooling}, which `pooling='model'` "
            "cannot copy. Give `pooling='mean'` to train on the states of its words."
        )


def learning_rate(architecture: Architecture) -> float:
    """Returns the rate for fine-tuning. A narrow model needs more than its family's usual rate."""
    rate = FAMILIES[architecture.family].learning_rate * (768 / architecture.size) ** 1.6
    return float(f"{min(rate, 1e-3):.0e}")


def weight_shapes(architecture: Architecture) -> dict[str, Any]:
    """Returns the shape of each weight. The layers' weights are stacked along a first axis."""
    family = FAMILIES[architecture.family]
    size, table_size = architecture.size, architecture.table_size

    def affine(shape: TensorShape, *stacked: int) -> dict[str, TensorShape]:
        return {"weight": (*stacked, *shape), "bias": (*stacked, shape[0])}

    parts = part_shapes(family, architecture)
    return {
        "specials": (len(_SPECIALS), table_size),
        **({"positions": (architecture.positions, table_size)} if family.positions else {}),
        **{name: shape for name, (_, shape) in family.extras(architecture).items()},
        "norm": affine((table_size,)),
        **({"projection": affine((size, table_size))} if architecture.projected_size else {}),
        "layers": {part: affine(shape, architecture.layers) for part, shape in parts.items()},
        **({"last_weight": (size,), "last_bias": (size,)} if family.final_norm else {}),
    }


def split_weights(
    weights: dict[str, Any], tuned: int | None
) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the frozen weights, and those that learn: the top `tuned` layers, or all for None."""
    if tuned is None:
        return {}, weights
    cut = len(weights["layers"]["query"]["bias"]) - tuned
    lower, upper = (
        jax.tree.map(lambda x, part=part: x[part], weights["layers"])
        for part in (np.s_[:cut], np.s_[cut:])
    )
    return weights | {"layers": lower}, {"layers": upper} if tuned else {}


def read_weights(name: str, architecture: Architecture | None = None) -> dict[str, Any]:
    """Returns all weights but the embedding table, in the structure of `weight_shapes`.

    A resumed run gives the `architecture` that it saved. Layers that share weights get a copy each.
    """
    model = HubModel(name)
    architecture = architecture or _read_architecture(model)
    family = FAMILIES[architecture.family]
    saved = SavedTensors(model, family, architecture)
    layers, outside = saved.layers(family, architecture), saved.outside_layers(family, architecture)
    with report_unsupported(name, _ADVICE):
        saved.refuse_unread(tuple(f"{family.layer.format(number)}." for number in layers))
    in_order = (layers[number] for number in family.saved_layers(architecture))
    stacked = jax.tree.map(lambda *each: np.stack(each), *in_order)
    return {"specials": _read_specials(model), "layers": stacked, **outside}


def _read_specials(model: HubModel) -> Float[np.ndarray, "3 table_size"]:
    """Returns the embeddings of [CLS], [SEP] and [MASK]."""
    with warnings.catch_warnings(action="ignore"):  # Reading the table warns of the same.
        vocabulary, tokens = model.read_vocabulary()
    numbers = []
    for key, other in _SPECIALS.items():
        known = [n for n in map(vocabulary.piece, (tokens[key], other)) if n is not None]
        if not known:
            raise JaxratError(f"The tokenizer of hf:{model.name} lacks {tokens[key]}. {_ADVICE}")
        numbers.append(known[0])
    return model.read_table(vocabulary.rows - 1)[numbers].astype(np.float32)
