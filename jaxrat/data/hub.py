"""The weights and tokenizer of a BERT-family model, from the Hugging Face Hub or a folder."""

import sys
from pathlib import Path

import numpy as np
from jaxtyping import Float

from jaxrat import files
from jaxrat.data.downloads import probe
from jaxrat.data.vocabulary import HubSplitter, PieceVocabulary
from jaxrat.errors import JaxratError

TABLE = "embeddings.word_embeddings.weight"


def read_input_table(
    model: str, by_piece: bool = False
) -> tuple[PieceVocabulary, Float[np.ndarray, "pieces size"]]:
    path, tables = read_tensors(model, TABLE)
    vocabulary = read_vocabulary(model, by_piece)
    if not tables:
        raise JaxratError(f"{path} has no {TABLE}. Choose a model of the BERT family.")
    table = next(iter(tables.values()))
    if len(table) < vocabulary.rows - 1:
        raise JaxratError(f"The tokenizer of hf:{model} has more pieces than its table has rows.")
    return vocabulary, table[: vocabulary.rows - 1]


def read_vocabulary(model: str, by_piece: bool = False) -> PieceVocabulary:
    path = find(model, "tokenizer.json", "vocab.txt")
    try:
        return PieceVocabulary(HubSplitter(_tokenizer_json(path)), by_piece)
    except Exception as error:  # The tokenizers library raises nothing narrower.
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error


def read_tensors(model: str, ending: str = "") -> tuple[Path, dict[str, np.ndarray]]:
    """The file of weights, and those in it whose names have that ending."""
    import safetensors

    path = find(model, "model.safetensors")
    try:
        with safetensors.safe_open(path, framework="numpy") as tensors:
            names = [name for name in tensors.keys() if name.endswith(ending)]  # noqa: SIM118
            return path, {name: tensors.get_tensor(name).astype(np.float32) for name in names}
    except safetensors.SafetensorError as error:
        raise JaxratError(f"{path} is damaged ({error}). Fetch it again.") from error


def _tokenizer_json(path: Path) -> str:
    if path.suffix == ".json":
        return path.read_text(encoding="utf-8")
    from tokenizers import BertWordPieceTokenizer

    pieces = path.read_text(encoding="utf-8").split("\n")
    cased = any(piece.isalpha() and piece.istitle() for piece in pieces)
    return BertWordPieceTokenizer(str(path), lowercase=not cased).to_str()


def find(model: str, *names: str) -> Path:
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
        f"Cannot download {url}: {problem}. Check the model's name, or put its config.json, "
        "model.safetensors and tokenizer.json in a folder and pass hf:FOLDER."
    )
