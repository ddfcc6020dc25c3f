"""jaxrat's explainers beside Captum's and SHAP's, on DistilBERT fine-tuned on SST-2.

    python -m benchmarks.explain [--sentences=100] [--reviews=20] [--methods=gate_path,search]
    python -m benchmarks.explain --sentences=0 --reviews=0 --rows=10000

All are scored by the same code, on the same words. They take turns on a few texts at a time, so a
busy machine slows them alike. Those turns are kept in --workdir, and a longer run reuses them.
--rows measures the command's time and memory, and compares with a model whose weights are random.
"""

import functools
import json
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from absl import flags

import jaxrat
from benchmarks.timing import require_torch, run_command
from jaxrat import files
from jaxrat.blackbox import comparison, gradients
from jaxrat.blackbox.comparison import Judge
from jaxrat.blackbox.explainer import METHODS, Explainer
from jaxrat.blackbox.predictor import Question
from jaxrat.data.tasks import DataConfig, load_corpus
from jaxrat.pretrained import hub
from jaxrat.pretrained.classifier import GATES
from jaxrat.report.method_comparison import JUDGED, RANDOM_BASELINE
from jaxrat.run.explainer import scorers_of
from launch import _command

MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
_A_TURN = {"sst2": 25, "imdb": 5}
_EVEN_STEPS = 5  # With that many steps, Captum takes about as long as gate_path.
_PIECES_AT_ONCE = 2500  # For Captum, whose 50 copies of a review would not fit in memory.


class Theirs:
    """Captum's and SHAP's scores for each word piece of a text."""

    def __init__(self, model: str) -> None:
        import transformers

        self._tokenizer = transformers.AutoTokenizer.from_pretrained(model)
        network = transformers.AutoModelForSequenceClassification.from_pretrained(model)
        self._network = network.eval().requires_grad_(False)

    def captum(self, text: str, target: int, steps: int = gradients.STEPS) -> np.ndarray:
        """As its tutorial on BERT does, from [PAD]. The target is the log-odds, as ours is."""
        from captum.attr import IntegratedGradients

        def log_odds(vectors: Any) -> Any:
            return _log_odds(self._network(inputs_embeds=vectors).logits, target)

        ids = self._tokenizer(text, truncation=True, return_tensors="pt")["input_ids"]
        blank = ids.clone()
        blank[:, 1:-1] = self._tokenizer.pad_token_id
        vectors, baseline = map(self._network.get_input_embeddings(), (ids, blank))
        found = IntegratedGradients(log_odds).attribute(
            vectors, baseline, n_steps=steps, internal_batch_size=_PIECES_AT_ONCE // ids.shape[1]
        )
        return found.sum(-1)[0].detach().numpy()

    def shap(self, text: str, target: int) -> np.ndarray:
        """Its partition explainer, on the log-odds, with a text's copies in batches."""
        import shap
        import torch

        def log_odds(texts: Sequence[str]) -> np.ndarray:
            batch = self._tokenizer([*texts], padding=True, truncation=True, return_tensors="pt")
            with torch.inference_mode():
                return _log_odds(self._network(**batch).logits, target).numpy()

        return shap.Explainer(log_odds, self._tokenizer)([text], silent=True).values[0]


def _log_odds(logits: Any, target: int) -> Any:
    others = [place for place in range(logits.shape[1]) if place != target]
    return logits[:, target] - logits[:, others].logsumexp(1)


def define(values: flags.FlagValues) -> None:
    for name, (count, description) in {
        "sentences": (100, "Of SST-2's test split."),
        "reviews": (20, "Of IMDB's test split."),
        "rows": (0, "For the command's memory."),
    }.items():
        flags.DEFINE_integer(name, count, description, lower_bound=0, flag_values=values)
    ours = "Ours, and the folders of any trained explainers."
    flags.DEFINE_list("methods", ["gate_path", "search", "leave_one_out"], ours, flag_values=values)
    flags.DEFINE_string("workdir", "runs/explain", "Holds the finished turns.", flag_values=values)
    _command.define_data_dir(values)


def main(values: flags.FlagValues) -> None:
    explainer, data = jaxrat.explainer(f"hf:{MODEL}"), files.find_data_dir(values.data_dir)
    for task, count in {"sst2": values.sentences, "imdb": values.reviews}.items():
        if count:
            require_torch()
            texts = _texts(task, data)[:count]
            answered = [text for chunk in explainer._questions(texts, None) for text in chunk]
            _compare(explainer, values.methods, answered, Path(values.workdir, task))
    if values.rows:
        texts = _texts("sst2", data)
        print(json.dumps(_of_command(texts, values.rows) | _randomised(explainer, texts[:50])))


def _texts(task: str, data: Path) -> list[str]:
    test = load_corpus(DataConfig(task=task), data).splits["test"]
    return [test[place].text for place in np.random.RandomState(0).permutation(len(test))]


def _compare(
    explainer: Explainer, methods: Sequence[str], texts: Sequence[Question], folder: Path
) -> None:
    model: Any = explainer._model
    theirs = Theirs(MODEL)

    def on_words(method: Callable[[str, int], np.ndarray], turn: Sequence[Question]) -> list[Any]:
        found = []
        for units, _, _, target, _ in turn:
            shares = gradients.piece_shares(model.network.reader.encode(units.read), units)
            found.append(np.resize(method(units.read[0], target), len(shares)) @ shares)
        return found

    def by_us(name: str, scorer: comparison.Scorer, turn: Sequence[Question]) -> list[Any]:
        if name in METHODS:  # A user waits for the answer too.
            model.answers(text.units.read for text in turn)
        return [np.array(each.scores) for each in scorer(turn)]

    ours = scorers_of(methods, explainer) | {
        RANDOM_BASELINE: comparison.scorer_of(RANDOM_BASELINE, explainer)
    }
    scorers = {Path(k).name: functools.partial(by_us, k, scorer) for k, scorer in ours.items()}
    baselines: dict[str, Any] = {
        "captum": theirs.captum,
        f"captum_{_EVEN_STEPS}": functools.partial(theirs.captum, steps=_EVEN_STEPS),
        "shap": theirs.shap,
    }
    scorers |= {name: functools.partial(on_words, method) for name, method in baselines.items()}
    # Each width of row is compiled once, which is not what is timed.
    for width in range(64, 513, 64):
        pieces = [model.network.reader.encode(["word " * (width - 2)])]
        model.network.logits(pieces)
        model.network.slopes(pieces, [0], GATES, log_odds=True)
    folder.mkdir(parents=True, exist_ok=True)
    found: dict[str, list[Any]] = {name: [] for name in scorers}
    for start in range(0, len(texts), size := _A_TURN[folder.name]):
        turn = texts[start : start + size]
        for name, scorer in scorers.items():
            if not (saved := folder / f"{name}-{start}-{len(turn)}.json").exists():
                files.write_json(saved, _measured(model, scorer, turn))
            found[name] += json.loads(saved.read_bytes())
    _print_table(f"{folder.name}, {len(texts)} texts", {k: np.array(v).T for k, v in found.items()})


def _measured(model: Any, scorer: Callable, turn: Sequence[Question]) -> list[Any]:
    """Each text's `JUDGED` measures, and its seconds."""
    start = time.perf_counter()
    scores = scorer(turn)
    seconds = np.full(len(turn), (time.perf_counter() - start) / len(turn))
    measures = Judge(model, turn, 0.2)(scores)
    return np.column_stack([*(measures[name] for name in JUDGED), seconds]).tolist()


def _print_table(title: str, found: dict[str, np.ndarray]) -> None:
    first = next(iter(found))
    columns = (
        "Comprehensiveness",
        f"Less that of {first}",
        "Sufficiency",
        "LDS",
        "Seconds",
        "Times",
    )
    print(f"\n| {title} | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
    for name, (without, alone, lds, seconds) in found.items():
        lead = comparison.estimate(without - found[first][0]) if name != first else ""
        times = f"{seconds.mean():.2f} | {seconds.sum() / found[first][-1].sum():.1f}"
        cells = f"{without.mean():.3f} | {lead} | {alone.mean():.3f} | {lds.mean():.2f}"
        print(f"| {name} | {cells} | {times if name != RANDOM_BASELINE else '|'} |", flush=True)


def _of_command(texts: Sequence[str], rows: int) -> dict[str, float]:
    """The rows are the sentences' first five words, which keeps the wait short."""
    found, model = {}, f"--model=hf:{MODEL}"
    for _ in range(2):  # The first fills the cache.
        found["one_text_seconds"], _ = run_command("explain", model, f"--text={texts[0]}")
    with tempfile.TemporaryDirectory() as folder:
        for count in (rows // 10, rows):
            lines = (" ".join(texts[row % len(texts)].split()[:5]) for row in range(count))
            (path := Path(folder, "rows.jsonl")).write_text(
                "".join(json.dumps({"text": line}) + "\n" for line in lines)
            )
            output = f"--output={folder}/explained.jsonl"
            _, found[f"gb_for_{count}_rows"] = run_command(
                "explain", model, f"--input={path}", output
            )
    return found


def _randomised(explainer: Explainer, texts: Sequence[str]) -> dict[str, float]:
    """The check of Adebayo et al. (2018): the mean rank correlation with an untrained model's."""
    from scipy.stats import spearmanr

    rng = np.random.RandomState(0)
    with tempfile.TemporaryDirectory() as folder:
        for name in ("config.json", "vocab.txt", "tokenizer_config.json"):
            shutil.copy(hub.HubModel(MODEL).find(name), folder)
        _, weights = hub.HubModel(MODEL).read_tensors(lambda _: True)
        drawn = {k: rng.permutation(v.ravel()).reshape(v.shape) for k, v in weights.items()}
        safetensors.numpy.save_file(drawn, Path(folder, "model.safetensors"))
        untrained = jaxrat.explainer(f"hf:{folder}")
    pairs = zip(*(each.explain(texts, "POSITIVE") for each in (explainer, untrained)), strict=True)
    found = [spearmanr(one.scores, other.scores)[0] for one, other in pairs]
    return {"correlation_with_random_weights": float(np.nanmean(found))}


if __name__ == "__main__":
    _command.run(__doc__, define, main)
