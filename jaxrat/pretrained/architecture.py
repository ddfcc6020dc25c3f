"""Reads a transformer's family and sizes from config.json. Each setting is applied or refused."""

import contextlib
from collections.abc import Iterator

from jaxrat.core.method import Architecture
from jaxrat.errors import JaxratError
from jaxrat.pretrained import albert, bart, deberta, distilbert, electra, modernbert, mpnet, roberta
from jaxrat.pretrained.family import BERT, Config, Family, Unsupported, choice, forbid, require

FAMILIES = {  # By `model_type`.
    "albert": albert.FAMILY,
    "bart": bart.FAMILY,
    "bert": BERT,
    "camembert": roberta.FAMILY,
    "deberta-v2": deberta.FAMILY,
    "distilbert": distilbert.FAMILY,
    "electra": electra.FAMILY,
    "modernbert": modernbert.FAMILY,
    "mpnet": mpnet.FAMILY,
    "roberta": roberta.FAMILY,
    "xlm-roberta": roberta.FAMILY,
}


@contextlib.contextmanager
def report_unsupported(model: str, advice: str) -> Iterator[None]:
    """Turns `Unsupported` in the block into an error that names the model and gives the advice."""
    try:
        yield
    except Unsupported as error:
        raise JaxratError(f"hf:{model} {error}. {advice}") from None


def family_of(config: Config) -> Family:
    """Returns the model's family. Refuses a config with a setting that no family supports."""
    made_for = " ".join(config.get("architectures") or ())
    if config.get("is_decoder") or "CausalLM" in made_for or "LMHead" in made_for:
        raise Unsupported("is a decoder, which reads from left to right")
    if (kind := config.get("model_type", "bert")) not in FAMILIES:
        raise Unsupported(f"is a {kind} model, and jaxrat reads only: {', '.join(FAMILIES)}")
    refuse_custom_layers(config)
    forbid(config, "is_causal")
    if FAMILIES[kind].positions:
        require(config, "position_embedding_type", "absolute", usual="absolute")
    return FAMILIES[kind]


def refuse_custom_layers(config: Config) -> None:
    """Refuses the settings by which a model of any family has other layers than its family's."""
    if any(name.startswith(("AutoConfig", "AutoModel")) for name in config.get("auto_map") or ()):
        raise Unsupported("has an auto_map, which names custom code that jaxrat does not run")
    forbid(config, "add_cross_attention")
    if any((config.get("pruned_heads") or {}).values()):
        forbid(config, "pruned_heads")


def architecture_of(config: Config, family: Family, window: int) -> Architecture:
    """Returns the sizes of one stack of layers, with at most `window` positions."""
    size, layers, heads, inner_size = sizes = [int(config[name]) for name in family.sizes]
    longest = int(config["max_position_embeddings"]) - family.first_position(config)
    if min(sizes) < 1 or longest < 3 or size % heads:
        raise ValueError("its sizes do not fit together")
    return Architecture(
        *(size, layers, heads, inner_size, min(longest, window)),
        epsilon=float(family.epsilon(config)),
        family=config.get("model_type", "bert"),
        settings=family.settings(config),
        activation=choice(config, *family.activation),
        projected_size=family.projected_size(config),
    )
