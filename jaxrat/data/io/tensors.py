"""Reads weights from safetensors files, and refuses those that are quantized."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp  # JAX teaches NumPy the type bfloat16.
import numpy as np
import safetensors

from jaxrat.data.io.snapshots import Snapshot, Source
from jaxrat.data.text.bert_tokenizer import read_json
from jaxrat.errors import JaxratError

USE_A_PIPELINE = (
    "To explain the model as it is, give jaxrat.explainer a transformers pipeline, or name one as "
    "`model='MODULE:NAME'`."
)
_WEIGHTS, _INDEX = "model.safetensors", ".index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")
_BUFFERS = ("position_ids", "token_type_ids")  # Older models saved these constant integers.
_QUANTIZATION = ("quantization_config", "compression_config", "quantization")


class Weights(NamedTuple):
    """`path` is their file, or the index of their shards. `names` include those not read."""

    path: Path
    tensors: dict[str, np.ndarray]
    names: set[str]


def read_model(
    model: str, source: Source, config: Mapping[str, Any], wanted: Callable[[str], bool]
) -> Weights | None:
    """The model's `wanted` weights, if it has safetensors. Other shards are not fetched."""
    for key in filter(config.get, _QUANTIZATION):
        raise _quantized(model, f"its config.json has a {key}{_method_in(config[key])}")
    name = Path(config.get("transformers_weights") or _WEIGHTS).name
    if not (located := _locate(source, name)):
        return None
    source, name = located
    if not name.endswith(_INDEX):
        return read_file(model, source.find(name), wanted)
    shards = read_json(index := source.find(name)).get("weight_map")
    if not isinstance(shards, dict):
        raise JaxratError(f"{index} is damaged (it has no weight_map). Fetch it again.")
    tensors: dict[str, np.ndarray] = {}
    # An index may not name a file outside its model.
    for shard in sorted({Path(str(file)).name for name, file in shards.items() if wanted(name)}):
        tensors |= read_file(model, source.find(shard), wanted).tensors
    return Weights(index, tensors, set(shards))


def read_file(model: str, path: Path, wanted: Callable[[str], bool]) -> Weights:
    """The tensors keep their precision, but for bfloat16, which becomes float32."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            names = sorted(name for name in file.keys() if not name.endswith(_BUFFERS))  # noqa: SIM118
            for name in names:
                if (kind := file.get_slice(name).get_dtype()) not in _FLOATS:
                    raise _quantized(model, f"its {name} is of type {kind}")
            tensors = {name: _widened(file.get_tensor(name)) for name in filter(wanted, names)}
    except safetensors.SafetensorError as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error
    return Weights(path, tensors, set(names))


def _locate(source: Source, name: str) -> tuple[Source, str] | None:
    """Where the file of weights or its index is, and which of the two it is."""
    for found in filter(source.has, (name, name + _INDEX)):
        return source, found
    if isinstance(source, Snapshot) and (conversion := source.conversion()):
        return conversion, _WEIGHTS if conversion.has(_WEIGHTS) else _WEIGHTS + _INDEX
    return None


def _widened(tensor: np.ndarray) -> np.ndarray:
    return tensor.astype(np.float32) if tensor.dtype == jnp.bfloat16 else tensor


def _method_in(quantization: Any) -> str:
    method = isinstance(quantization, dict) and quantization.get("quant_method")
    return f" for {method}" if method else ""


def _quantized(model: str, sign: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} is quantized ({sign}), and jaxrat reads only weights of 16, 32 or 64-bit "
        f"floats. Give the model that it was quantized from. {USE_A_PIPELINE}"
    )
