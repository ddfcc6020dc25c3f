"""XQuAD's English questions (Artetxe et al., 2020), each among three paragraphs."""

import gzip
import json
from pathlib import Path
from typing import Any

import numpy as np

from jaxrat.errors import JaxratError

_DEV_ARTICLES = 12  # These serve for tuning, and the other 36 for the published figures.


def questions(data_dir: Path, split: str) -> list[dict[str, Any]]:
    """Returns the shuffled questions of "dev" or "test", with paragraphs from two other articles.

    `passage` is the index of the question's own paragraph, and `evidence` is its answer's span.
    """
    if not (path := data_dir / "xquad/xquad.en.json.gz").exists():
        raise JaxratError(f"{path} is missing. Gzip xquad.en.json of google-deepmind/xquad there.")
    rng, articles = np.random.RandomState(0), json.loads(gzip.decompress(path.read_bytes()))["data"]
    rng.shuffle(articles)
    articles = articles[:_DEV_ARTICLES] if split == "dev" else articles[_DEV_ARTICLES:]
    found = []
    for article in articles:
        others = [each["paragraphs"] for each in articles if each is not article]
        for paragraph in article["paragraphs"]:
            for asked in paragraph["qas"]:
                chosen = (others[i] for i in rng.choice(len(others), 2, replace=False))
                passages = [each[rng.randint(len(each))]["context"] for each in chosen]
                passages.insert(place := rng.randint(3), paragraph["context"])
                gold = asked["answers"][0]
                start = sum(len(each) + 2 for each in passages[:place]) + gold["answer_start"]
                row = {"context": passages, "question": asked["question"], "passage": place}
                found.append(row | {"evidence": [[start, start + len(gold["text"])]]})
    return [found[i] for i in rng.permutation(len(found))]
