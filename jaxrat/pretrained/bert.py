"""BERT (Devlin et al., 2019), which MiniLM and E5 are too."""

from jaxrat.pretrained.family import Family

FAMILY = Family()
