"""The input table and tokenizer of a BERT-family model, from the Hugging Face Hub or a folder."""

import sys
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxrat import files
from jaxrat.data.downloads import probe
from jaxrat.data.vocabulary import PieceVocabulary
from jaxrat.errors import JaxratError

_WEIGHTS = "model.safetensors"
_TABLE = "embeddings.word_embeddings.weight"


def read_input_table(model: str) -> tuple[PieceVocabulary, Float[np.ndarray, "pieces size"]]:
    weights = _find(model, _WEIGHTS)
    tokenizer = _find(model, "tokenizer.json", "vocab.txt")
    try:
        vocabulary = PieceVocabulary(_tokenizer_json(tokenizer))
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise JaxratError(f"{tokenizer} is damaged ({error}). Fetch it again.") from error
    table = _read_table(weights)
    if len(table) < vocabulary.rows - 1:
        raise JaxratError(f"The tokenizer of hf:{model} has more pieces than its table has rows.")
    return vocabulary, table[: vocabulary.rows - 1]


def _read_table(path: Path) -> Float[np.ndarray, "pieces size"]:
    import safetensors

    try:
        with safetensors.safe_open(path, framework="numpy") as tensors:
            for name in tensors.keys():  # noqa: SIM118 (it is no dict)
                if name.endswith(_TABLE):
                    return tensors.get_tensor(name).astype(np.float32)
    except safetensors.SafetensorError as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error
    raise JaxratError(f"{path} has no {_TABLE}. Choose a model of the BERT family.")


def _tokenizer_json(path: Path) -> str:
    if path.suffix == ".json":
        return path.read_text(encoding="utf-8")
    from tokenizers import BertWordPieceTokenizer

    pieces = path.read_text(encoding="utf-8").split("\n")
    cased = any(piece.isalpha() and piece.istitle() for piece in pieces)
    return BertWordPieceTokenizer(str(path), lowercase=not cased).to_str()


def _find(model: str, *names: str) -> Path:
    """The first of the named files that the model has."""
    folder = files.user_path(model)
    if model and folder.is_dir():
        for name in names:
            if (folder / name).is_file():
                return folder / name
        raise JaxratError(f"{folder} holds no {' or '.join(names)}.")
    return _find_on_hub(model, names)


def _find_on_hub(model: str, names: tuple[str, ...]) -> Path:
    import huggingface_hub as hub

    try:
        urls = {name: hub.hf_hub_url(model, name) for name in names}
    except ValueError as error:
        raise JaxratError(f"hf:{model} is neither a folder nor a model's name.") from error
    for name in names:
        if isinstance(cached := hub.try_to_load_from_cache(model, name), str):
            return Path(cached)

    problems = {}
    for name, url in urls.items():
        problems[url] = "HF_HUB_OFFLINE is set" if hub.is_offline_mode() else probe(url)
        # A refusal may only mean that the model wants the token which the hub's client sends.
        if problems[url] is None or (hub.get_token() and "answered 40" in str(problems[url])):
            print(f"Downloading {url}", file=sys.stderr)
            try:
                return Path(hub.hf_hub_download(model, name))
            except Exception as error:  # Its errors have no common base.
                problems[url] = f"the download failed ({type(error).__name__})"
    url, problem = next(iter(problems.items()))
    raise JaxratError(
        f"Cannot download {url}: {problem}. Check the model's name, or put its {_WEIGHTS} and "
        "tokenizer.json in a folder and pass --embeddings=hf:FOLDER."
    )
