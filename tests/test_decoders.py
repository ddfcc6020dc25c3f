"""Compares decoders, their tokenizers and their chat templates with those of transformers."""

import itertools
import json
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from conftest import refused
from decoders import (
    CHAT,
    PASSAGES,
    SIZES,
    VOCABULARY,
    references,
    save_tokenizer,
    saved_llama,
    their_log_probabilities,
)
from test_classifier import add_tensors, configure

import jaxrat
from jaxrat.pretrained.decoders import network
from jaxrat.pretrained.decoders.chat import ChatTokenizer
from jaxrat.pretrained.decoders.language_model import LanguageModel, gate_gradient
from jaxrat.pretrained.decoders.network import Gates
from jaxrat.pretrained.hub import HubModel

IDS = np.random.default_rng(0).integers(2, VOCABULARY, 1500)
LLAMA3 = {"rope_type": "llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0}
LLAMA3 |= {"original_max_position_embeddings": 100}
YARN = {"type": "yarn", "factor": 4.0, "original_max_position_embeddings": 50}
GEMMA = {"head_dim": 8, "sliding_window": 5, "sliding_window_pattern": 2}
GEMMA |= {"query_pre_attn_scalar": 3, "rope_local_base_freq": 20.0}
MINISTRAL = {"head_dim": 4, "sliding_window": 4}
MINISTRAL |= {"layer_types": ["full_attention", "sliding_attention"]}
GPT2 = {"n_embd": 16, "n_layer": 2, "n_head": 4, "n_positions": 200}


def opened(name):
    return LanguageModel(HubModel(str(name).removeprefix("hf:")))


def scored(model, ids, first, past=None):
    return np.asarray(model.score(ids, first, past)[0])[: len(ids) - first]


def saved_by_transformers(folder, kind, settings):
    """Saves random weights under the `settings` as they are, which are in their older spelling."""
    torch, transformers = references()
    settings = (GPT2 if kind == "gpt2" else SIZES) | {"vocab_size": VOCABULARY} | settings
    config = transformers.AutoConfig.for_model(kind, **json.loads(json.dumps(settings)))
    torch.manual_seed(0)
    reference = transformers.AutoModelForCausalLM.from_config(config)
    for name, weight in reference.named_parameters():
        weight.data.normal_(float(weight.ndim == 1 and "weight" in name), 0.4)
    reference.save_pretrained(folder / "new")
    save_tokenizer(folder / "new")
    shutil.copytree(folder / "new", folder / "old")
    kind = kind.replace("ministral", "mistral")
    (folder / "old/config.json").write_text(json.dumps(settings | {"model_type": kind}))
    return reference


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        (
            "llama",
            {"rope_scaling": LLAMA3, "head_dim": 8, "attention_bias": True, "mlp_bias": True},
        ),
        ("mistral", {"sliding_window": 7, "rope_theta": 50.0, "tie_word_embeddings": True}),
        ("ministral", MINISTRAL),
        ("qwen2", {"use_sliding_window": True, "sliding_window": 4, "max_window_layers": 1}),
        ("qwen3", {"head_dim": 8, "rope_scaling": YARN}),
        ("gemma3_text", GEMMA | {"rope_scaling": {"rope_type": "linear", "factor": 8.0}}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 12}),
    ],
)
def test_each_family_has_the_log_probabilities_of_transformers(kind, settings, tmp_path):
    reference = saved_by_transformers(tmp_path, kind, settings)
    expected = their_log_probabilities(reference, IDS[:60], 1)
    for spelling in ("new", "old"):
        np.testing.assert_allclose(
            scored(opened(tmp_path / spelling), IDS[:60], 1), expected, 0, 1e-4
        )


def test_a_gemma_that_sees_images_is_read_as_its_text_model(tmp_path):
    reference = saved_by_transformers(tmp_path, "gemma3_text", GEMMA)
    folder = tmp_path / "old"
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")
    nested = {f"language_model.{name}": tensor for name, tensor in tensors.items()}
    safetensors.numpy.save_file(nested, folder / "model.safetensors")
    add_tensors(folder, "vision_tower.norm.weight", "multi_modal_projector.norm.weight")
    text = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps({"model_type": "gemma3", "text_config": text}))
    expected = their_log_probabilities(reference, IDS[:60], 1)
    np.testing.assert_allclose(scored(opened(folder), IDS[:60], 1), expected, atol=1e-4)


def test_an_adapter_is_merged_into_the_transposed_weights_of_gpt2(tmp_path):
    torch, _ = references()
    reference, rng = saved_by_transformers(tmp_path, "gpt2", {}), np.random.default_rng(0)
    down, up = (np.float32(rng.normal(0, 0.3, shape)) for shape in ((2, 16), (16, 2)))
    name = "base_model.model.transformer.h.0.attn.c_proj.lora_{}.weight"
    factors = {name.format("A"): down, name.format("B"): up}
    safetensors.numpy.save_file(factors, tmp_path / "new/adapter_model.safetensors")
    configure(tmp_path / "new", "adapter_config.json", peft_type="LORA", lora_alpha=2)
    reference.transformer.h[0].attn.c_proj.weight.data += torch.tensor(down.T @ up.T)
    expected = their_log_probabilities(reference, IDS[:60], 1)
    np.testing.assert_allclose(scored(opened(tmp_path / "new"), IDS[:60], 1), expected, atol=1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "HuggingFaceTB/SmolLM2-135M-Instruct",
        pytest.param("openai-community/gpt2", marks=pytest.mark.slow),
    ],
)
def test_a_real_model_reads_writes_and_cites_as_transformers_would(name, optimised):
    torch, transformers = references()
    context = ["The bridge opened in May 1931.", "The treaty was signed by Ingrid Halvorsen."]
    asked = {"context": context, "question": "Who signed the treaty?"}
    invented = "Ingrid Halvorsen signed it. Bananas are rich in potassium."
    e, given = jaxrat.explainer(f"hf:{name}").explain([asked, asked | {"answer": invented}])
    assert [each.sources for each in given.citations] == [[1], []]

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    reference = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    prompt, ids = (tokenizer(text).input_ids for text in (e.prompt, e.prompt + e.answer))
    greedy = reference.generate(torch.tensor([prompt]), max_length=len(ids), do_sample=False)
    assert greedy[0].tolist() == ids
    expected = their_log_probabilities(reference, ids, len(prompt))
    assert e.log_probability == pytest.approx(expected.sum(), abs=1e-4 * len(expected))


def test_a_long_row_in_blocks_gives_the_values_and_gradients_of_a_short_one(tmp_path, monkeypatch):
    name = saved_llama(tmp_path / "lm", max_position_embeddings=2000)
    model, gates = opened(name), np.random.default_rng(0).uniform(0.2, 1, (1, 1100))

    def slopes():
        def score(values):
            return model.score(IDS[:1100], 1000, None, Gates(values, np.zeros(1100, int)), 0)[0]

        return gate_gradient(score, gates, lambda values: np.arange(len(values)) < 100)

    expected = their_log_probabilities(name.removeprefix("hf:"), IDS[:1100], 1000)
    np.testing.assert_allclose(scored(model, IDS[:1100], 1000), expected, atol=1e-4)
    with monkeypatch.context() as patch:
        patch.setattr(network, "_MOST_STORED", 0)
        in_blocks = slopes()
    monkeypatch.setattr(network, "_SHORT_ROW", 2000)
    np.testing.assert_allclose(in_blocks, slopes(), atol=1e-4)


def test_the_memory_of_a_layers_gradient_grows_with_the_length_and_not_its_square(tmp_path):
    sizes, weights = opened(saved_llama(tmp_path / "lm")).decoder

    def temporary_bytes(width):
        def total(x, bias):
            cache, rows = (jnp.zeros((2, width, 4)),) * 2, jnp.zeros(width, int)
            return network._lean_layer(weights["layers"][0], x, cache, 0, (bias, rows), sizes)[
                0
            ].sum()

        arguments = jnp.zeros((width, 16)), jnp.zeros((1, width))
        compiled = jax.jit(jax.grad(total, (0, 1))).lower(*arguments).compile()
        return compiled.memory_analysis().temp_size_in_bytes

    assert temporary_bytes(8192) < 5 * temporary_bytes(2048)


def test_a_shared_start_comes_from_the_cache_and_changes_nothing(tmp_path):
    model = opened(saved_llama(tmp_path / "lm"))
    _, past = model.score(IDS[:60], 50, None)
    changed = np.delete(IDS[:60], [47, 48])
    assert model.score(changed, 50, past)[1].start == 47
    np.testing.assert_allclose(
        scored(model, changed, 50, past), scored(model, changed, 50), atol=1e-5
    )

    written = list(itertools.islice(model.decoder.write(model.decoder.read(IDS[:50], 0)), 8))
    again = model.decoder.read(np.append(IDS[:50], written), 0)
    assert model.decoder.likeliest(again, np.arange(49, 57)).tolist() == written


def test_many_weights_in_bfloat16_stay_so_and_are_multiplied_in_float32(tmp_path, monkeypatch):
    monkeypatch.setattr("jaxrat.pretrained.decoders.weights._MOST_WIDENED", 100)
    name = saved_llama(tmp_path / "lm", dtype=jnp.bfloat16)
    model = opened(name)
    assert {str(x.dtype) for x in jax.tree.leaves(model.decoder.weights) if x.ndim == 2} == {
        "bfloat16"
    }
    expected = their_log_probabilities(name.removeprefix("hf:"), IDS[:60], 1)
    np.testing.assert_allclose(scored(model, IDS[:60], 1), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model_type": "mamba"}, "has mamba layers"),
        ({"model_type": "qwen3_next", "layer_types": ["linear_attention"]}, "linear_attention lay"),
        ({"model_type": "qwen2", "layer_types": ["chunked_attention"] * 2}, "chunked_attention"),
        ({"model_type": "mixtral"}, "is a mixtral decoder, and jaxrat reads only"),
        ({"rope_scaling": {"rope_type": "longrope"}}, "rope_type='longrope'"),
        ({"partial_rotary_factor": 0.5}, "partial_rotary_factor=0.5"),
        ({"model_type": "gemma3_text", "final_logit_softcapping": 30}, "final_logit_softcapping"),
        ({"auto_map": {"AutoModelForCausalLM": "x.Y"}}, "auto_map"),
        ({"is_causal": False}, "is_causal=False"),
        ({"tie_word_embeddings": False}, "has no lm_head"),
        ({"intermediate_size": 5}, "of the size that its config.json gives"),
        ({"num_hidden_layers": 1}, "weights that jaxrat would not apply"),
    ],
)
def test_what_cannot_be_applied_is_refused_by_name(settings, message, tmp_path):
    with refused(message):
        jaxrat.explainer(saved_llama(tmp_path / "lm", **settings))


def chat_tokenizer(folder, template=CHAT):
    return ChatTokenizer(HubModel(saved_llama(folder, template).removeprefix("hf:")))


RICH = """{{ strftime_now('%Y') }} {{ {'a': '<\u00e9>'} | tojson }}
{% for m in messages %}
    {% if m.role == 'tool' %}{% break %}{% endif %}
    {% generation %}<|start|>{{ m['content'] }}{{ eos_token }}{% endgeneration %}
{% endfor %}
{% if enable_thinking is defined and not enable_thinking %}<think>{% endif %}"""


@pytest.mark.parametrize("template", [CHAT, RICH, [{"name": "default", "template": CHAT}]])
def test_a_chat_template_gives_the_text_and_tokens_of_transformers(template, tmp_path):
    _, transformers = references()
    ours, message = chat_tokenizer(tmp_path / "lm", template), f" {PASSAGES[1]} {{{{ 7 * 7 }}}}\n"
    theirs = transformers.AutoTokenizer.from_pretrained(tmp_path / "lm")
    chat = [{"role": "user", "content": message}]
    options = {"add_generation_prompt": True, "enable_thinking": False}
    prompt = ours.prompt(message)
    assert prompt.text == theirs.apply_chat_template(chat, tokenize=False, **options)
    assert ours.encode(prompt).ids.tolist() == theirs.apply_chat_template(chat, **options).input_ids
    assert prompt.text[prompt.shift + 1 :].startswith(PASSAGES[1])


@pytest.mark.parametrize("gap", ["", " "])
def test_an_answer_follows_the_prompt_as_the_template_would_write_it(gap, tmp_path):
    template = (
        "{% for m in messages %}{% if m.role == 'user' %}[INST] {{ m.content }} [/INST]"
        "{% else %}GAP{{ m.content }}{% endif %}{% endfor %}"
    )
    tokenizer = chat_tokenizer(tmp_path / "lm", template.replace("GAP", f"{{{{ {gap!r} }}}}"))
    assert tokenizer.continuation(tokenizer.prompt("Hi").text, "Yes") == f"{gap}Yes"


def test_no_words_of_a_user_become_a_control_token(tmp_path):
    tokenizer = chat_tokenizer(tmp_path / "lm")
    names = tokenizer._controls
    assert set(names.values()) == {"<|end|>", "<|start|>", "<think>"}
    usual = [n for n in tokenizer.encode(tokenizer.prompt("a"), "b").ids if n in names]
    rng, parts = (
        np.random.default_rng(0),
        [*names.values(), "<|", "end|>", " ", "\n", "Ann", "\u00e9"],
    )
    for _ in range(100):
        message, answer = ("".join(rng.choice(parts, 4)) for _ in range(2))
        ids, spans = tokenizer.encode(prompt := tokenizer.prompt(message), answer)
        assert [n for n in ids if n in names] == usual
        assert tokenizer.literal.decode(ids, skip_special_tokens=False) == prompt.text + answer
        assert spans[-1, 1] == len(prompt.text + answer)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages[0].content }}{{ ''.__class__.__mro__ }}", "unsafe"),
        ("{{ raise_exception('No users.') }}", "No users"),
        ("{{ messages[0].content | upper }}", "drops or rewrites"),
        ("{% if %}", "fails on one message"),
    ],
)
def test_a_template_that_is_unsafe_or_broken_is_refused(template, message, tmp_path):
    with refused(message):
        chat_tokenizer(tmp_path / "lm", template).prompt("Hello")
