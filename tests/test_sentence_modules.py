"""Tests how each module and setting of sentence-transformers is applied or refused."""

import json

import pytest
from conftest import refused
from test_bert import TEXTS, assert_matches, saved_bert

from jaxrat.pretrained.weights import read_architecture, require_pooling

SETTINGS, MODEL_SETTINGS = "sentence_bert_config.json", "config_sentence_transformers.json"
POOLING = "pool/config.json"


def modules(*later, first="sentence_transformers.models.Transformer", folder=""):
    entries = [{"type": f"sentence_transformers.models.{kind}", "path": "pool"} for kind in later]
    return {"modules.json": [{"type": first, "path": folder}, *entries]}


def saved_encoder(folder, files):
    reference = saved_bert(folder)[1]
    (folder / "pool").mkdir()
    for name, content in (modules("Pooling") | {POOLING: {}} | files).items():
        (folder / name).write_text(json.dumps(content))
    return str(folder), reference


def test_a_window_is_no_longer_than_the_models_max_seq_length(tmp_path):
    model, reference = saved_encoder(tmp_path / "bert", {SETTINGS: {"max_seq_length": 6}})
    assert read_architecture(model).positions == 6
    assert_matches(model, reference, TEXTS, training=False)


@pytest.mark.parametrize(
    ("files", "positions"),
    [
        ({SETTINGS: {"max_seq_length": 512, "do_lower_case": True}}, 14),
        ({"tokenizer_config.json": {"model_max_length": 9}}, 9),
        ({MODEL_SETTINGS: {"prompts": {"query": "query: "}, "default_prompt_name": None}}, 14),
        ({MODEL_SETTINGS: {"prompts": {"query": ""}, "default_prompt_name": "query"}}, 14),
    ],
)
def test_settings_that_leave_the_text_alone_are_taken(tmp_path, files, positions):
    assert read_architecture(saved_encoder(tmp_path / "bert", files)[0]).positions == positions


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (modules(folder="0_BERT"), "subfolder 0_BERT.* hf:FOLDER/0_BERT"),
        (modules(first="custom_st.Transformer"), "starts with a custom_st.Transformer module"),
        (
            {MODEL_SETTINGS: {"prompts": {"query": "query: "}, "default_prompt_name": "query"}},
            "has default_prompt_name='query'.* another --encoder",
        ),
        (
            {SETTINGS: {"do_lower_case": True}, "tokenizer_config.json": {"do_lower_case": False}},
            "has do_lower_case=True",
        ),
        ({SETTINGS: {"config_args": {"hidden_act": "relu"}}}, "has config_args="),
        ({SETTINGS: {"max_seq_length": 2}}, f"{SETTINGS} is damaged"),
        ({"modules.json": []}, "modules.json is damaged"),
    ],
)
def test_what_would_change_the_states_of_words_is_refused_by_name(tmp_path, files, message):
    with refused(message):
        read_architecture(saved_encoder(tmp_path / "bert", files)[0])


@pytest.mark.parametrize(
    ("files", "pooling"),
    [
        (modules("Pooling", "Normalize") | {POOLING: {"pooling_mode_cls_token": True}}, "cls"),
        ({POOLING: {"pooling_mode": ["max"], "include_prompt": True}}, "max"),
        ({POOLING: {"pooling_mode_mean_tokens": True, "pooling_mode_lasttoken": False}}, "mean"),
    ],
)
def test_the_pooling_is_read_from_the_folder_that_its_module_names(tmp_path, files, pooling):
    model, _ = saved_encoder(tmp_path / "bert", files)
    require_pooling(model, architecture := read_architecture(model))
    assert architecture.pooling == pooling


@pytest.mark.parametrize(
    ("files", "pooling"),
    [
        (modules("Pooling", "Dense", "Normalize"), "mean and Dense"),
        ({POOLING: {"pooling_mode_lasttoken": True}}, "lasttoken"),
        ({POOLING: {"pooling_mode": ["cls", "mean"]}}, "cls and mean"),
        ({POOLING: {f"pooling_mode_{x}_tokens": True for x in ("max", "mean")}}, "max and mean"),
        ({MODEL_SETTINGS: {"truncate_dim": 4}}, "mean and truncate_dim"),
    ],
)
def test_a_vector_that_cannot_be_copied_is_refused_with_a_way_out(tmp_path, files, pooling):
    model, _ = saved_encoder(tmp_path / "bert", files)
    architecture = read_architecture(model)
    with refused(f"by {pooling}, which --pooling=model cannot copy. Give --pooling=mean"):
        require_pooling(model, architecture)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "positions"),
    [
        ("sentence-transformers/all-MiniLM-L6-v2", 256),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", 128),
        ("sentence-transformers/all-mpnet-base-v2", 384),
        ("intfloat/e5-small-v2", 512),
    ],
)
def test_the_usual_encoders_are_taken(model, positions):
    architecture = read_architecture(model)
    assert (architecture.positions, architecture.pooling) == (positions, "mean")
