"""ELECTRA (Clark et al., 2020). It is BERT, with an optional projection of its embeddings."""

from jaxrat.pretrained.family import Config, Family, Head


def _projected_size(config: Config) -> int | None:
    size = int(config.get("embedding_size", 128))
    return None if size == config["hidden_size"] else size


FAMILY = Family(
    projection="embeddings_project",
    projected_size=_projected_size,
    head=lambda config: Head("classifier.dense", "gelu", output="classifier.out_proj"),
)
