"""RoBERTa (Liu et al., 2019), XLM-R (Conneau et al., 2020) and CamemBERT (Martin et al., 2020)."""

from jaxrat.pretrained.family import Family, Head

FAMILY = Family(
    first_position=lambda config: int(config.get("pad_token_id", 1)) + 1,
    head=lambda config: Head("classifier.dense", output="classifier.out_proj"),
    skips_padding=True,
    learning_rate=2e-5,
)
