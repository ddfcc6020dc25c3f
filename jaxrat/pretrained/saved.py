"""A model's saved tensors, from its family's names to ours."""

import re
from typing import Any

import numpy as np
from jaxtyping import Float

from jaxrat.core.method import Architecture
from jaxrat.data.io import hub
from jaxrat.errors import JaxratError
from jaxrat.pretrained.family import Config, Family, Unsupported

Shape = tuple[int, ...]

# Checkpoints often hold buffers, and leftovers of pretraining, that no classifier reads.
_LEFTOVERS = re.compile(
    r"(.*\.)?(position_ids|token_type_ids|version|inv_freq)|final_logits_bias|config"
    r"|embeddings\.position_embeddings\.weight|pooler\.dense\.(weight|bias)|decoder\.(weight|bias)"
    r"|(cls\.(predictions|seq_relationship)|lm_head|(\w+_)?predictions|sop_classifier|loss\w*"
    r"|vocab_(transform|layer_norm|projector))\..*"
)


def part_shapes(family: Family, architecture: Architecture) -> dict[str, Shape]:
    """The shape of the weight of each part of a layer. It is [outputs, inputs], as in PyTorch."""
    size, inner = architecture.size, architecture.inner_size
    kernels = {"widen": (inner * (1 + family.gated), size), "shrink": (size, inner)}
    return {
        p: (size,) if p.endswith("norm") else kernels.get(p, (size, size)) for p in family.parts
    }


class Saved:
    """All of a model's tensors but its table of word pieces. It notes which have been read."""

    def __init__(
        self, model: str, config: Config, family: Family, architecture: Architecture
    ) -> None:
        self._model, self._config = model, config
        self._path, saved = hub.read_tensors(model, lambda name: not name.endswith(family.tables))
        # A model that was saved with a head has a prefix, such as "bert.", on its other weights.
        first_norm = next((name for name in saved if f"{family.embedding_norm}." in name), "")
        prefix = first_norm.partition(family.embedding_norm)[0]
        tensors = {_modern(name.removeprefix(prefix)): value for name, value in saved.items()}
        self.tensors = family.regular(tensors, architecture)
        self._unread = tensors.keys() & self.tensors.keys()

    def tensor(self, name: str, shape: Shape, rows: Any = np.s_[:]) -> np.ndarray:
        if name not in self.tensors or self.tensors[name][rows].shape != shape:
            raise self._mismatch(name)
        self._unread.discard(name)
        return self.tensors[name][rows]

    def affine(self, name: str, shape: Shape) -> dict[str, np.ndarray]:
        """The weight and the bias of a dense layer or of a norm."""
        shapes = {"weight": shape, "bias": shape[:1]}
        return {kind: self.tensor(f"{name}.{kind}", each) for kind, each in shapes.items()}

    def layers(self, family: Family, architecture: Architecture) -> dict[int, Any]:
        """Each layer's weights, by the numbers in the family's `saved_layers`."""
        return {
            number: {
                part: self.affine(f"{family.layer.format(number)}.{family.parts[part]}", shape)
                for part, shape in part_shapes(family, architecture).items()
            }
            for number in family.saved_layers(architecture)
        }

    def outside_layers(self, family: Family, architecture: Architecture) -> dict[str, Any]:
        """The positions include the vector of the first segment."""
        size, table_size = architecture.size, architecture.table_size
        weights: dict[str, Any] = {"norm": self.affine(family.embedding_norm, (table_size,))}
        weights |= {ours: self.tensor(*each) for ours, each in family.extras(architecture).items()}
        if family.positions:
            first = family.first_position(self._config)
            weights["positions"] = self.positions(family, architecture, first)
        if family.projection and architecture.projected_size:
            weights["projection"] = self.affine(family.projection, (size, table_size))
        if family.final_norm:
            weights |= {f"last_{k}": v for k, v in self.affine(family.final_norm, (size,)).items()}
        return weights

    def positions(
        self, family: Family, architecture: Architecture, first: int
    ) -> Float[np.ndarray, "positions table_size"]:
        """The rows from the `first` on, with the vector of the first segment added."""
        assert family.positions
        count, size = architecture.positions, architecture.table_size
        rows = self.tensor(family.positions, (count, size), np.s_[first : first + count])
        return (
            rows + self.tensor(family.segments, (1, size), np.s_[:1]) if family.segments else rows
        )

    def table(
        self, family: Family, architecture: Architecture, rows: int
    ) -> Float[np.ndarray, "rows table_size"]:
        """The vectors of that many word pieces, in the file's own precision."""
        _, tables = hub.read_tensors(self._model, lambda x: x.endswith(family.tables), dtype=None)
        table = next(iter(tables.values()), np.zeros(0))
        if table.shape[1:] != (architecture.table_size,):
            raise self._mismatch(family.tables[0])
        if len(table) < rows:
            raise JaxratError(
                f"The tokenizer of hf:{self._model} has more pieces than its table has rows."
            )
        return table[:rows]

    def refuse_unread(self, prefixes: tuple[str, ...] = ("",)) -> None:
        """Refuses weights under these prefixes that nothing has read, as an adapter's would be."""
        names = (name for name in self._unread if name.startswith(prefixes))
        if unread := sorted(name for name in names if not _LEFTOVERS.fullmatch(name)):
            listed = ", ".join(unread[:3]) + (", ..." if unread[3:] else "")
            raise Unsupported(f"has weights that jaxrat would not apply ({listed})")

    def _mismatch(self, name: str) -> JaxratError:
        return JaxratError(f"{self._path} has no {name} of the size that its config.json gives.")


def _modern(name: str) -> str:
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")
