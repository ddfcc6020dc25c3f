"""Turns a user's words into a decoder's tokens, through its chat template if it has one."""

import datetime
import itertools
import json
from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import jinja2
import jinja2.ext
import jinja2.sandbox
import numpy as np
from jaxtyping import Int
from tokenizers import AddedToken, Tokenizer

from jaxrat.core.examples import Span
from jaxrat.errors import JaxratError
from jaxrat.pretrained.hub import HubModel
from jaxrat.pretrained.hub_tokenizer import token_text

_PLACEHOLDER = "\0message\0"
_GENERATION = "generation_config.json"


class Prompt(NamedTuple):
    """What a model reads. Its `plain` parts are from a user, and so hold no control token.

    `shift` is what a chat template adds to the indices of the message.
    """

    text: str
    plain: tuple[Span, ...]
    shift: int = 0
    is_chat: bool = False


class Tokens(NamedTuple):
    """A text's tokens, and each one's characters. A token that the tokenizer adds has none."""

    ids: Int[np.ndarray, " tokens"]
    spans: Int[np.ndarray, "tokens 2"]


class ChatTokenizer:
    """A decoder's tokenizer and chat template. Only the template can give a control token.

    Attributes:
        is_chat: Whether the model has a chat template.
        stops: The tokens that end an answer.
        literal: A tokenizer that reads the name of a control token as mere characters.
        rows: How many rows of the embedding table the tokens need.
    """

    def __init__(self, model: HubModel) -> None:
        self._name = model.name
        self._tokenizer, specials, settings = model.read_tokenizer()
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._tokenizer.encode_special_tokens = False
        named = {k: v for k, v in settings.items() if k.endswith("_token")}
        self._specials = specials | {
            role: token_text(token)
            for role, token in named.items()
            if isinstance(token, str | dict)
        }
        source = _template_source(model, settings)
        self.is_chat = bool(source)
        self._template = self._compile(source)

        # A tag such as <think> is often not flagged as special, but the template gives it away.
        added = self._tokenizer.get_added_tokens_decoder()
        self._controls = {
            number: token.content
            for number, token in added.items()
            if token.special or (token.content.strip() and token.content in source)
        }
        self.literal = Tokenizer.from_str(self._tokenizer.to_str())
        self.literal.add_special_tokens([AddedToken(each) for each in self._controls.values()])
        self.literal.encode_special_tokens = True
        blank = self._tokenizer.encode("a")
        first = blank.sequence_ids.index(0) if 0 in blank.sequence_ids else 0
        self._opening = blank.ids[:first]

        ends = (
            each.get("eos_token_id") for each in (model.config, model.read_settings(_GENERATION))
        )
        last = self._tokenizer.token_to_id(self._specials.get("eos_token", ""))
        listed = (each if isinstance(each, list) else [each] for each in (*ends, last))
        self.stops = {each for each in itertools.chain(*listed) if isinstance(each, int)}
        self.rows = max(self._tokenizer.get_vocab().values()) + 1

    def prompt(self, message: str) -> Prompt:
        """Returns the prompt in which the user says `message`, and the model is about to answer."""
        if not self.is_chat:
            return Prompt(message, ((0, len(message)),))
        before, found, after = self._render(_PLACEHOLDER).partition(_PLACEHOLDER)
        text = self._render(message)
        said = text[len(before) : len(text) - len(after)]  # The template may have trimmed it.
        if not (found and before + said + after == text and said.strip() == message.strip()):
            raise JaxratError(
                f"The chat template of hf:{self._name} drops or rewrites the user's message, so "
                "its words cannot be traced. Give a copy of the model with another template."
            )
        span = len(before), len(before) + len(said)
        return Prompt(text, (span,), len(before) - message.find(said), is_chat=True)

    def continuation(self, prompt: str, words: str) -> str:
        """Returns the words as they follow the prompt, after any space that the model expects."""
        if not words or prompt[-1:].isspace() or words[0].isspace():
            return words
        if not self.is_chat:
            return f" {words}"
        # Some templates, such as Llama 2's, put a space before each of the assistant's turns.
        before = self._render("a", _PLACEHOLDER).partition(_PLACEHOLDER)[0]
        gap = before.removeprefix(self._render("a"))
        return gap + words if gap.isspace() else words

    def encode(self, prompt: Prompt, answer: str = "") -> Tokens:
        """Tokenizes the prompt and the answer after it. The answer is plain text."""
        # The tokenizer refuses a lone surrogate. A question mark keeps the other offsets right.
        text = (prompt.text + answer).encode(errors="replace").decode()
        plain = *prompt.plain, (len(prompt.text), len(text))
        found = self._tokenizer.encode(text, add_special_tokens=False)

        def is_of_template(token: tuple[int, Span]) -> bool:
            if (name := self._controls.get(token[0])) is None:
                return False
            start = max(token[1][0], text.find(name, *token[1]))  # Its span may hold spaces too.
            return not any(a < start + len(name) and start < b for a, b in plain if a < b)

        # A chat template, or a prompt for a head, writes any start token itself.
        written = found.ids[:1] == self._opening[:1] and all(a > 0 for a, _ in prompt.plain)
        opens = not (prompt.is_chat or written)
        tokens = [(number, (0, 0)) for number in self._opening if opens]
        each = zip(found.ids, found.offsets, strict=True)
        for of_template, group in itertools.groupby(each, is_of_template):
            run = list(group)
            if not of_template and any(number in self._controls for number, _ in run):
                run = self._spell_out(text, tokens[-1][1][1] if tokens else 0, run[-1][1][1])
            tokens += run
        ids, spans = zip(*tokens, strict=True) if tokens else ((), ())
        return Tokens(np.array(ids, np.int32), np.array(spans, int).reshape(-1, 2))

    def decode(self, prompt: Int[np.ndarray, " tokens"], answer: Sequence[int]) -> str:
        """Returns the text that the answer's tokens add to the prompt's, with any leading space."""
        before = prompt[-8:].tolist()
        return self._tokenizer.decode([*before, *answer])[len(self._tokenizer.decode(before)) :]

    def _spell_out(self, text: str, start: int, end: int) -> list[tuple[int, Span]]:
        """Tokenizes a part of the text in which a control token's name is only characters."""
        found = self.literal.encode(text[start:end], add_special_tokens=False)
        tokens = [
            (n, (a + start, b + start)) for n, (a, b) in zip(found.ids, found.offsets, strict=True)
        ]
        unknown = self.literal.token_to_id(getattr(self.literal.model, "unk_token", None) or "")
        if reached := [n for n in found.ids if n in self._controls and n != unknown]:
            raise JaxratError(
                f"The text has {self._controls[reached[0]]!r}, which the tokenizer of "
                f"hf:{self._name} can read only as a control token. Remove it."
            )
        return tokens

    def _compile(self, source: str) -> jinja2.Template:
        """Compiles the template in Jinja's sandbox, with what `transformers` offers to it."""
        environment = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_Generation, jinja2.ext.loopcontrols]
        )
        environment.filters["tojson"] = lambda x, **options: json.dumps(
            x, **{"ensure_ascii": False} | options
        )
        environment.globals["raise_exception"] = _raise_template_error
        environment.globals["strftime_now"] = lambda form: datetime.datetime.now().strftime(form)
        try:
            return environment.from_string(source)
        except jinja2.TemplateError as error:
            raise self._template_error(error) from error

    def _render(self, *turns: str) -> str:
        """Renders the user's message, and then any reply, or else the opening of one."""
        each = zip(("user", "assistant"), turns, strict=False)
        try:
            return self._template.render(
                messages=[{"role": role, "content": content} for role, content in each],
                add_generation_prompt=len(turns) == 1,
                enable_thinking=False,  # The answer is wanted, and not the reasoning before it.
                tools=None,
                documents=None,
                **self._specials,
            )
        except Exception as error:  # A template can raise anything.
            raise self._template_error(error) from error

    def _template_error(self, error: Exception) -> JaxratError:
        return JaxratError(
            f"The chat template of hf:{self._name} fails on one message from a user ({error}). "
            "Give a copy of the model with another template."
        )


class _Generation(jinja2.ext.Extension):
    """Accepts the {% generation %} blocks with which templates tag the assistant's words."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> Any:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _raise_template_error(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _template_source(model: HubModel, settings: dict[str, Any]) -> str:
    """Returns the model's default chat template, or "" if it has none."""
    if path := model.find_optional("chat_template.jinja"):
        with model.blame(path.name):
            return path.read_text("utf-8")
    with model.blame("tokenizer_config.json"):
        if isinstance(source := settings.get("chat_template") or "", list):
            return {each["name"]: each["template"] for each in source}["default"]
    return source
