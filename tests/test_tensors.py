"""A model's tensors: their precisions, quantization, and LoRA adapters."""

import json
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy
from conftest import refused

from jaxrat.pretrained import hub, snapshots

TABLE = "embeddings.word_embeddings"
QUERY, VALUE = (f"encoder.layer.0.attention.self.{part}" for part in ("query", "value"))
RANDOM = np.random.default_rng(0)
SHAPES = {f"{TABLE}.weight": (7, 4), f"{QUERY}.weight": (4, 4), f"{VALUE}.weight": (4, 4)}
SHAPES |= {"embeddings.LayerNorm.gamma": (4,), f"{QUERY}.bias": (4,)}
BASE = {name: np.float32(RANDOM.normal(size=shape)) for name, shape in SHAPES.items()}
DOWN, UP, TABLE_DOWN = (np.float32(RANDOM.normal(size=s)) for s in ((2, 4), (4, 2), (2, 7)))
FACTORS = {f"bert.{module}.lora_A.weight": DOWN for module in (QUERY, VALUE)}
FACTORS |= {f"bert.{module}.lora_B.weight": UP for module in (QUERY, VALUE)}


def save(folder, tensors=BASE, prefix="bert.", **config):
    Path(folder).mkdir(exist_ok=True)
    named = {prefix + name: tensor for name, tensor in tensors.items()}
    safetensors.numpy.save_file(named, f"{folder}/model.safetensors")
    Path(folder, "config.json").write_text(json.dumps(config))
    Path(folder, "vocab.txt").write_text("[UNK]\nfilm")
    return folder


def adapt(folder, tensors=FACTORS, **settings):
    Path(folder).mkdir(exist_ok=True)
    named = {f"base_model.model.{name}": tensor for name, tensor in tensors.items()}
    safetensors.numpy.save_file(named, f"{folder}/adapter_model.safetensors")
    usual = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "base_model_name_or_path": "base"}
    Path(folder, "adapter_config.json").write_text(json.dumps(usual | settings))
    return folder


def tensors_of(model):
    found = hub.HubModel(model).read_tensors(lambda _: True)[1]
    return {name.removeprefix("bert."): tensor for name, tensor in found.items()}


def assert_adds(model, module, scale):
    update = tensors_of(model)[f"{module}.weight"] - BASE[f"{module}.weight"]
    np.testing.assert_allclose(update, scale * UP @ DOWN, atol=1e-5)


def test_bfloat16_is_widened_and_an_old_models_integer_positions_are_left_out():
    table = np.array([[1.5, -(2.0**100)]], jnp.bfloat16)
    model = save("model", {f"{TABLE}.weight": table, "embeddings.position_ids": np.arange(3)})
    assert list(tensors_of(model)) == [f"{TABLE}.weight"]
    found = hub.HubModel(model).read_table(1)
    assert (found.dtype, found.tolist()) == (np.float32, [[1.5, -(2.0**100)]])


@pytest.mark.parametrize(
    ("dtype", "config", "sign"),
    [
        (np.int8, {}, "query.weight is of type I8"),
        (np.uint8, {}, "of type U8"),
        (jnp.float8_e4m3fn, {}, "of type F8_E4M3"),
        (np.float16, {"quantization_config": {"quant_method": "gptq"}}, "_config for gptq"),
    ],
)
def test_a_quantized_model_is_refused_even_for_its_table(dtype, config, sign):
    model = save("model", BASE | {f"{QUERY}.weight": np.ones((4, 4), dtype)}, **config)
    with refused(f"is quantized .*{sign}.*pipeline.*--model=MODULE:NAME"):
        hub.HubModel(model).read_table(7)


def test_the_config_may_name_another_file_of_weights():
    save("model", {"bias": np.zeros(1)}, transformers_weights="other.safetensors")
    safetensors.numpy.save_file({"bias": np.ones(1)}, "model/other.safetensors")
    assert tensors_of("model")["bias"] == 1


@pytest.mark.parametrize(
    ("settings", "of_query", "of_value"),
    [
        ({}, 3, 3),
        ({"use_rslora": True}, 6 / 2**0.5, 6 / 2**0.5),
        ({"alpha_pattern": {"uery": 1, r"0\..*value": 10}}, 3, 5),
        ({"r": 8, "rank_pattern": {"query": 2, "value": 2}}, 3, 3),
        ({"fan_in_fan_out": True, "use_dora": False, "a_later_option": None}, 3, 3),
    ],
)
def test_an_adapter_beside_its_base_is_merged_at_its_scale(settings, of_query, of_value):
    model = adapt(save("model"), **settings)
    assert_adds(model, QUERY, of_query)
    assert_adds(model, VALUE, of_value)


@pytest.mark.parametrize("prefix", ["bert.", ""])
def test_an_adapter_alone_brings_its_head_and_takes_the_rest_from_its_base(prefix):
    save("base", prefix=prefix, architectures=["BertForMaskedLM"], id2label={0: "a", 1: "b"})
    ones = np.ones(4, np.float32)
    whole = {"classifier.bias": ones[:3], "bert.embeddings.LayerNorm.weight": ones}
    whole[f"bert.{QUERY}.base_layer.bias"] = 2 * ones
    of_table = {f"bert.{TABLE}.lora_embedding_A": TABLE_DOWN, f"bert.{TABLE}.lora_embedding_B": UP}
    model = adapt("adapter", FACTORS | whole | of_table, task_type="SEQ_CLS")
    assert_adds(model, QUERY, 3)
    found = tensors_of(model)
    assert found.keys() == {*BASE, "classifier.bias"}
    assert (found["embeddings.LayerNorm.gamma"][0], found[f"{QUERY}.bias"][0]) == (1, 2)
    table = BASE[f"{TABLE}.weight"] + 3 * (UP @ TABLE_DOWN).T
    np.testing.assert_allclose(hub.HubModel(model).read_table(7), table, atol=1e-5)
    assert hub.HubModel(model).config == {}  # The base's two labels are not the head's three.
    assert hub.HubModel(model).read_vocabulary()[0].piece("film") == 1
    Path("adapter/vocab.txt").write_text("[UNK]\nthe\nfilm")
    assert hub.HubModel(model).read_vocabulary()[0].piece("film") == 2


def test_a_repositorys_adapter_has_the_named_base_and_both_commits_are_held(push):
    stale = {name: 0 * tensor for name, tensor in BASE.items()}
    adapt(save("adapter", stale), base_model_name_or_path="some/base", revision="v1")
    commits = {"some/lora": push("some/lora", "adapter")}
    commits["some/base@v1"] = push("some/base", save("base"), "v1")
    with snapshots.one_commit_each():
        assert_adds("some/lora", QUERY, 3)
        assert snapshots.held_commits() == commits


@pytest.mark.parametrize(
    ("settings", "tensors", "message"),
    [
        ({"peft_type": "IA3"}, {}, "has peft_type='IA3'"),
        ({"use_dora": True}, {}, "has use_dora=True"),
        ({"init_lora_weights": "pissa"}, {}, "has init_lora_weights='pissa'"),
        ({"a_later_option": 2}, {}, "has a_later_option=2"),
        ({"base_model_name_or_path": None}, {}, "names no base"),
        ({"base_model_name_or_path": "adapter"}, {}, "is an adapter too"),
        ({}, {"bert.pooler.lora_A.weight": DOWN, "bert.pooler.lora_B.weight": UP}, "fits no"),
        ({}, {f"bert.{QUERY}.lora_A.weight": TABLE_DOWN}, "query.lora_A.weight, which fits no"),
        ({}, {f"bert.{QUERY}.lora_B.weight": TABLE_DOWN}, "query.lora_A.weight, which fits no"),
        ({}, {f"bert.{QUERY}.lora_B.bias": UP[:, 0].copy()}, "lora_B.bias, which fits no"),
    ],
)
def test_any_other_adapter_is_refused_by_name(settings, tensors, message):
    save("base")
    with refused(f"{message}.*merge_and_unload"):
        tensors_of(adapt("adapter", FACTORS | tensors, **settings))


def test_a_damaged_adapter_config_is_named():
    with refused("adapter_config.json is damaged"):
        tensors_of(adapt(save("model"), alpha_pattern={"(": 1}))


def test_a_pickled_adapter_is_neither_read_nor_passed_over():
    model = adapt(save("model"))
    shutil.move("model/adapter_model.safetensors", "model/adapter_model.bin")
    with refused("no adapter_model.safetensors. Pickled"):
        tensors_of(model)
