"""A vector for each of banking77's texts from a frozen MiniLM. The texts are already in pieces."""

import csv
import functools
import gzip
import importlib.util
import itertools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from benchmarks.cases import MINILM, Contender, as_pieces

# A step reads this many texts. The baselines sort them, and take them in batches.
_TEXTS, _BATCH = 1024, 64
_ONNX = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
STEPS = 1


class Case(NamedTuple):
    """Each of `parts` is the `Encoded` texts of a step."""

    model: str
    parts: Sequence[Any]
    table: np.ndarray


def load_case(name: str, data_dir: Path) -> Case:
    with gzip.open(data_dir / "banking77/train.csv.gz", "rt", encoding="utf-8", newline="") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    return case_of(MINILM, np.random.default_rng(0).permutation(texts).tolist())


def case_of(model: str, texts: list[str]) -> Case:
    from jaxrat.data.batching import encode
    from jaxrat.data.new_inputs import text_examples
    from jaxrat.pretrained.embeddings import model_embeddings
    from jaxrat.pretrained.weights import read_architecture

    vocabulary, table, _ = model_embeddings(model, read_architecture(model).positions)
    starts = range(0, max(len(texts) - _TEXTS, 0) + 1, _TEXTS)
    return Case(
        model, [encode(text_examples(texts[i : i + _TEXTS]), vocabulary) for i in starts], table
    )


class Ours:
    def __init__(self, case: Case) -> None:
        import jax

        from jaxrat.core.precision import jit
        from jaxrat.nets.network import as_network
        from jaxrat.pretrained.transformer import SharedWeights, Transformer
        from jaxrat.pretrained.weights import read_architecture, read_weights

        network = as_network(Transformer(read_architecture(case.model), tuned=0))
        self._source = SharedWeights(*jax.device_put((case.table, read_weights(case.model))))
        self._read = jit(lambda source, batch: network.apply({}, source, batch).texts)
        self._parts, self._first = itertools.cycle(case.parts), case.parts[0]

    def __call__(self, steps: int) -> int:
        parts = list(itertools.islice(self._parts, steps))
        for part in parts:
            self.vectors(part)
        return sum(int(part.room().sum()) for part in parts)

    def vectors(self, data: Any) -> np.ndarray:
        from jaxrat.data.batching import inference_batches

        found = np.empty((len(data.lengths), self._source.table.shape[1]), np.float32)
        for texts, vectors in [
            (t, self._read(self._source, b)) for t, b in inference_batches(data)
        ]:
            found[texts] = np.asarray(vectors)[: len(texts)]
        return found

    def traced(self) -> tuple[Any, int]:
        from jaxrat.data.batching import inference_batches

        _, batch = next(inference_batches(self._first))
        return self._read.trace(self._source, batch), batch.packing.sources.size


def in_torch(attention: str, case: Case, device: str) -> Contender:
    import torch

    from benchmarks.finetune import load_encoder, summaries

    encoder = load_encoder(case.model, attention).to(device)

    @torch.inference_mode()
    def read(batch: Any) -> Any:
        return summaries(encoder, batch.ids.to(device), batch.valid.to(device)).cpu()

    return _in_sorted_batches(read, case)


def _in_onnx(case: Case, device: str) -> Contender:
    import huggingface_hub
    import onnxruntime

    session = onnxruntime.InferenceSession(huggingface_hub.hf_hub_download(*_ONNX))

    def read(batch: Any) -> Any:
        ids, valid = batch.ids.numpy(), batch.valid.long().numpy()
        inputs = {"input_ids": ids, "attention_mask": valid, "token_type_ids": 0 * ids}
        [states] = session.run(None, inputs)
        return ((valid / valid.sum(1, keepdims=True)).astype("f")[:, None] @ states)[:, 0]

    return _in_sorted_batches(read, case)


def _in_sorted_batches(read: Callable[[Any], Any], case: Case) -> Contender:
    from benchmarks.torch_training import padded

    parts: Iterator[Any] = itertools.cycle([as_pieces(part, case.model) for part in case.parts])

    def contender(steps: int) -> int:
        tokens = 0
        for part in itertools.islice(parts, steps):
            order = np.argsort(part.lengths)
            for start in range(0, len(order), _BATCH):
                read(padded(part, order[start : start + _BATCH]))
            tokens += int(part.lengths.sum())
        return tokens

    return contender


RIVALS: dict[str, Callable[[Case, str], Contender]] = {
    f"torch_sorted_{each}": functools.partial(in_torch, each) for each in ("sdpa", "eager")
}
if importlib.util.find_spec("onnxruntime"):
    RIVALS["onnx_sorted"] = _in_onnx
