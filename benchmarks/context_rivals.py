"""ContextCite's recipe, leave-one-out and mean attention, on `transformers`."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import Lasso
from sklearn.preprocessing import StandardScaler

from jaxrat.blackbox.units import Kept, Scores, SplitText

_ABLATIONS = (32, 64)
_LASSO = 0.01

Timed = tuple[Scores, float]  # A method's scores, and its seconds.


class Rivals:
    """One causal language model. It reads one copy at a time, which is quickest on a CPU."""

    def __init__(self, model: str) -> None:
        import torch
        import transformers

        torch.set_grad_enabled(False)
        self.tokenizer: Any = transformers.AutoTokenizer.from_pretrained(model)
        auto = transformers.AutoModelForCausalLM
        self.network: Any = auto.from_pretrained(model, dtype=torch.float32).eval()

    def prompt(self, context: str, question: str) -> str:
        message = {"role": "user", "content": f"Context: {context}\n\nQuestion: {question}"}
        return self.tokenizer.apply_chat_template(
            [message], tokenize=False, add_generation_prompt=True
        )

    def encode(self, text: str) -> Any:
        options = {"add_special_tokens": False, "return_offsets_mapping": True}
        return self.tokenizer(text, return_tensors="pt", **options)

    def write(self, context: str, question: str, most: int) -> str:
        ids = self.encode(self.prompt(context, question)).input_ids
        found = self.network.generate(
            ids, attention_mask=ids >= 0, max_new_tokens=most, do_sample=False
        )
        return self.tokenizer.decode(found[0, ids.shape[1] :], skip_special_tokens=True)


class RivalAnswer:
    """One answer to explain. `known` holds its log-probability on the copies read so far."""

    def __init__(
        self, rivals: Rivals, units: SplitText, question: str, answer: str, known: dict[str, float]
    ) -> None:
        self._rivals, self._units, self._question, self._answer = rivals, units, question, answer
        self._known, self._tokens = known, rivals.encode(answer).input_ids[0]

    def log_probability(self, kept: Kept) -> float:
        """Returns the answer's log-probability with the other sentences cut out of the text."""
        key = "".join(map(str, kept.astype(int)))
        return self._known[key] if key in self._known else self._read(kept)

    def context_cite(self) -> dict[str, Timed]:
        """Fits a lasso to the log-odds a token on random halves (Cohen-Wang et al., 2024).

        The smaller number of ablations are the first of the larger, and so are timed with them.
        """
        masks = np.random.RandomState(0).rand(max(_ABLATIONS), self._units.size) < 0.5
        values, found, seconds = list[float](), {}, 0.0
        for count in _ABLATIONS:
            start = time.perf_counter()
            values += map(self._read, masks[len(values) : count])
            seconds += time.perf_counter() - start
            odds = (values - np.log(-np.expm1(values))) / len(self._tokens)
            scaler = StandardScaler().fit(masks[:count])
            weights = Lasso(_LASSO).fit(scaler.transform(masks[:count]), odds).coef_
            found[f"context_cite_{count}"] = weights / scaler.scale_ * len(self._tokens), seconds
        return found

    def leave_one_out(self) -> dict[str, Timed]:
        start, size = time.perf_counter(), self._units.size
        whole, *without = map(self._read, ~np.eye(size + 1, size, -1, bool))
        return {"their_leave_one_out": (whole - np.array(without), time.perf_counter() - start)}

    def attention(self) -> dict[str, Timed]:
        """Sums each sentence's attention from the answer, as a mean over layers and heads."""
        start, context, network = time.perf_counter(), self._units.text, self._rivals.network
        prompt = self._rivals.prompt(context, self._question)
        found = self._rivals.encode(prompt + self._answer)
        network.set_attn_implementation("eager")
        layers: Sequence[Any] = network.model(found.input_ids, output_attentions=True).attentions
        network.set_attn_implementation("sdpa")
        paid: Any = sum(layer[0, :, -len(self._tokens) - 1 : -1].mean((0, 1)) for layer in layers)
        ends = found.offset_mapping[0, :, 1].numpy() - prompt.index(context)
        scores = [float(paid[(a < ends) & (ends <= b)].sum()) for a, b in self._units.offsets]
        return {"attention": (np.array(scores), time.perf_counter() - start)}

    def _read(self, kept: Kept) -> float:
        [context] = self._units.copy_with(kept)
        ids = self._rivals.encode(self._rivals.prompt(context, self._question) + self._answer)
        count = len(self._tokens)
        output = self._rivals.network(ids.input_ids[:, :-1], logits_to_keep=count, use_cache=False)
        value = float(output.logits[0].log_softmax(-1).gather(1, self._tokens[:, None]).sum())
        self._known["".join(map(str, kept.astype(int)))] = value
        return value
