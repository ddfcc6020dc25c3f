"""Tiny decoders with random weights, and their reference values from transformers."""

import json

import numpy as np
import pytest
import safetensors.numpy
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers

PASSAGES = ["The bridge is red. It opened in May.", "Ann signed it. Bob did not.\n\nThey left."]
QUESTION = "Who signed it?"
CHAT = (
    "{% for m in messages %}{{ '<|start|>' + m.role + '\n' + m.content | trim + eos_token }}"
    "{% endfor %}{% if add_generation_prompt %}{{ '<|start|>assistant\n' }}{% endif %}"
    "{% if tools %}<think>{% endif %}"
)
VOCABULARY, SIZE = 330, 16
SIZES = {"hidden_size": SIZE, "intermediate_size": 12, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 200}


def save_tokenizer(folder, template=CHAT):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=VOCABULARY - 1,
        special_tokens=["<|end|>", "<|start|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    words = "user assistant Context: Question: Answer: Yes No spam"
    tokenizer.train_from_iterator([*PASSAGES, QUESTION, words], trainer)
    tokenizer.add_tokens(["<think>"])
    tokenizer.save(str(folder / "tokenizer.json"))
    settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|end|>"}
    settings |= {"chat_template": template} if template else {}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))


def saved_llama(folder, template=CHAT, outputs=0, dtype=np.float32, **config):
    """Saves a language model, or a classifier with that many `outputs`, without PyTorch."""
    folder.mkdir(parents=True)
    save_tokenizer(folder, template)
    shapes = {"model.embed_tokens": (VOCABULARY, SIZE), "model.norm": (SIZE,)}
    shapes |= {"score": (outputs, SIZE)} if outputs else {}
    parts = {"input_layernorm": (SIZE,), "post_attention_layernorm": (SIZE,)}
    parts |= {f"self_attn.{n}_proj": (SIZE // (1 + (n in "kv")), SIZE) for n in "qkvo"}
    parts |= {"mlp.gate_proj": (12, SIZE), "mlp.up_proj": (12, SIZE), "mlp.down_proj": (SIZE, 12)}
    shapes |= {f"model.layers.{n}.{part}": shape for n in (0, 1) for part, shape in parts.items()}
    rng = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": rng.normal("norm" in name, 0.4, shape).astype(dtype)
        for name, shape in shapes.items()
    }
    safetensors.numpy.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    kind = "LlamaForSequenceClassification" if outputs else "LlamaForCausalLM"
    usual = {"model_type": "llama", "architectures": [kind], "tie_word_embeddings": True}
    usual |= {"vocab_size": VOCABULARY, "eos_token_id": 0}
    usual |= {"id2label": {str(n): f"class {n}" for n in range(outputs)}} if outputs else {}
    (folder / "config.json").write_text(json.dumps(SIZES | usual | config))
    return f"hf:{folder}"


def references():
    return [pytest.importorskip(module) for module in ("torch", "transformers")]


def their_log_probabilities(source, ids, first):
    """Returns the log-probability of each token from index `first` on."""
    torch, transformers = references()
    auto = transformers.AutoModelForCausalLM
    network = (
        auto.from_pretrained(source, dtype=torch.float32) if isinstance(source, str) else source
    )
    with torch.no_grad():
        found = network.eval()(torch.tensor(np.array([ids]))).logits[0].log_softmax(-1).numpy()
    return found[np.arange(first - 1, len(ids) - 1), ids[first:]]
