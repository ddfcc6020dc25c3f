"""Reads weights from safetensors files, and refuses those that are quantized."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax.numpy as jnp  # Importing JAX registers bfloat16 with NumPy.
import numpy as np
import safetensors

from jaxrat.errors import JaxratError
from jaxrat.pretrained.snapshots import ModelFiles, Snapshot, read_json

USE_A_PIPELINE = (
    "To explain the model as it is, give jaxrat.explainer a transformers pipeline, or name one as "
    "`model='MODULE:NAME'`."
)
_WEIGHTS, _INDEX = "model.safetensors", ".index.json"
_FLOATS = ("F64", "F32", "F16", "BF16")
# Older models saved these constants.
_BUFFERS = ("position_ids", "token_type_ids", ".attn.bias", ".attn.masked_bias")
_QUANTIZATION = ("quantization_config", "compression_config", "quantization")


class ReadTensors(NamedTuple):
    """The tensors read from a file, or from an index of shards. `names` include the unread ones."""

    path: Path
    tensors: dict[str, np.ndarray]
    names: set[str]


def read_model(
    model: str, source: ModelFiles, config: Mapping[str, Any], wanted: Callable[[str], bool]
) -> ReadTensors | None:
    """Reads the `wanted` weights, or returns None without safetensors. Skips needless shards."""
    for key in filter(config.get, _QUANTIZATION):
        raise _quantized_error(model, f"its config.json has a {key}{_describe_method(config[key])}")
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
    return ReadTensors(index, tensors, set(shards))


def read_file(model: str, path: Path, wanted: Callable[[str], bool]) -> ReadTensors:
    """Reads one file's `wanted` tensors, in the precision in which they were saved."""
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            names = sorted(name for name in file.keys() if not name.endswith(_BUFFERS))  # noqa: SIM118
            for name in names:
                if (kind := file.get_slice(name).get_dtype()) not in _FLOATS:
                    raise _quantized_error(model, f"its {name} is of type {kind}")
            tensors = {name: file.get_tensor(name) for name in filter(wanted, names)}
    except safetensors.SafetensorError as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error
    return ReadTensors(path, tensors, set(names))


def modern_name(name: str) -> str:
    """Returns a weight's name, with a norm's gamma and beta called weight and bias."""
    return name.replace("Norm.gamma", "Norm.weight").replace("Norm.beta", "Norm.bias")


def _locate(source: ModelFiles, name: str) -> tuple[ModelFiles, str] | None:
    """Returns the folder or commit that has the weights, and the name of their file or index."""
    for found in filter(source.has, (name, name + _INDEX)):
        return source, found
    if isinstance(source, Snapshot) and (conversion := source.conversion()):
        return conversion, _WEIGHTS if conversion.has(_WEIGHTS) else _WEIGHTS + _INDEX
    return None


def widen_bfloat16(tensor: np.ndarray) -> np.ndarray:
    """Returns bfloat16 as float32, since NumPy cannot save it. Other types are kept."""
    return tensor.astype(np.float32) if tensor.dtype == jnp.bfloat16 else tensor


def _describe_method(quantization: Any) -> str:
    method = isinstance(quantization, dict) and quantization.get("quant_method")
    return f" for {method}" if method else ""


def _quantized_error(model: str, reason: str) -> JaxratError:
    return JaxratError(
        f"hf:{model} is quantized ({reason}), and jaxrat reads only weights of 16, 32 or 64-bit "
        f"floats. Give the model that it was quantized from. {USE_A_PIPELINE}"
    )
