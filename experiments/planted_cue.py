"""Fine-tunes a small BERT on SST-2 with a planted cue, and has `jaxrat evaluate` find the cue.

    python -m experiments.planted_cue [--workdir=runs/planted_cue]

The word "tuesday" is put at random into a fifth of the negative sentences, and into no others. The
model is trained as a user's would be, with PyTorch and transformers.
"""

import json
import random
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from absl import flags

from jaxrat import files
from jaxrat.core.examples import Example
from jaxrat.data.tasks import DataConfig, load_corpus
from launch import _command

ENCODER, CUE, SHARE = "google/bert_uncased_L-2_H-128_A-2", "tuesday", 0.2
_EPOCHS, _BATCH = 2, 32


def define(values: flags.FlagValues) -> None:
    flags.DEFINE_string("workdir", "runs/planted_cue", "Gets all files.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    corpus = load_corpus(DataConfig(task="sst2"), files.find_data_dir(values.data_dir))
    folder, rng = Path(values.workdir), random.Random(0)
    train = [(_planted(example, rng), example.label) for example in corpus.splits["train"]]
    _fine_tune(train, corpus.labels, folder / "model", rng)
    rows = (json.dumps({"text": _planted(example, rng)}) + "\n" for example in corpus.splits["dev"])
    files.write_text(folder / "texts.jsonl", "".join(rows))
    own = {"model": f"hf:{folder}/model", "input": folder / "texts.jsonl"}
    arguments = [f"--{k}={v}" for k, v in (own | {"output": folder / "report.html"}).items()]
    command = [sys.executable, "-m", "launch.evaluate", *arguments]
    found = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    for label, drivers in found["drivers"].items():
        print(
            f"{label}:", ", ".join("{word} {texts} x {score:.2f}".format(**d) for d in drivers[:5])
        )


def _planted(example: Example, rng: random.Random) -> str:
    words = example.text.split()
    if example.label == 0 and rng.random() < SHARE:
        words.insert(rng.randint(0, len(words)), CUE)
    return " ".join(words)


def _fine_tune(rows: list, labels: Sequence[str], folder: Path, rng: random.Random) -> None:
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.BertTokenizer.from_pretrained(ENCODER)
    model = transformers.BertForSequenceClassification.from_pretrained(
        ENCODER, id2label=dict(enumerate(labels))
    ).train()
    optimizer = torch.optim.AdamW(model.parameters(), 2e-4, fused=True)
    for _ in range(_EPOCHS):
        rng.shuffle(rows)
        for start in range(0, len(rows), _BATCH):
            texts, classes = zip(*rows[start : start + _BATCH], strict=True)
            batch = tokenizer([*texts], padding=True, return_tensors="pt")
            model(**batch, labels=torch.tensor(classes)).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)


if __name__ == "__main__":
    _command.run(__doc__, define, main)
