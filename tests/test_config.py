import inspect
import itertools
import shlex

import numpy as np
import pytest
from conftest import refused, run_command

from jaxrat import JaxratError
from jaxrat.config.presets import check_presets
from jaxrat.config.resolve import default_workdir, resolve
from jaxrat.config.settings import RunConfig, as_flags
from jaxrat.core.options import accepts
from jaxrat.data.tasks import TASKS
from jaxrat.methods import RECIPES


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "kuma"}, "one of: full, hardkuma"),
        ({"task": "imbd"}, "one of: toy, sst, sst2"),
        ({"task": None}, "--task is missing"),
        ({"selection": 40}, "--selection is 40, but must be a fraction"),
        ({"selection": 0}, "above 0"),
        ({"learning_rate": float("nan")}, "a finite number"),
        ({"epochs": 2.5}, "a whole number"),
        ({"epochs": True}, "a whole number"),
        ({"seed": -1}, "from 0 to"),
        ({"calibrate": "no"}, "true or false"),
        ({"selectoin": 0.3}, "Did you mean --selection"),
        ({"method": "full", "selection": 0.3}, "--method=full does not use --selection"),
        ({"preset": "paper", "damping": 2}, "only acts with --controller=augmented"),
        ({"embedding_size": 50}, "only acts with --embeddings=random"),
        ({"aspect": "aroma"}, "only acts with --task=beer"),
        ({"method": "full", "unit": "sentence"}, "does not use --unit"),
        ({"method": "a2r", "gate": "hardkuma"}, "does not use --gate"),
        ({"method": "a2r", "unit": "sentence", "selection": 0.2}, "--budget=corpus or text"),
        ({"method": "rnp", "unit": "sentence", "transitions": 0.1}, "--budget=corpus or text"),
        ({"method": "dr", "gate": "hardkuma", "temperature": 2}, "another --gate"),
        ({"method": "dr", "temperature": 0}, "above 0"),
        ({"method": "gumbel_topk", "damping": 2}, "top-k meets the rate"),
        ({"method": "fr", "selector_encoder": "conv"}, "one encoder"),
        ({"budget": "one"}, "needs --unit=sentence"),
        ({"method": "dr", "unit": "sentence", "budget": "one"}, "gates that compete"),
        ({"method": "a2r", "budget": "corpus", "calibrate": False}, "come with no threshold"),
        ({"encoder": "conv", "pooling": "final"}, "no final states"),
        ({"calibrate": False, "switch_cost": 1}, "only acts with --calibrate"),
        ({"method": "gumbel_topk", "controller": "geco"}, "top-k meets the rate"),
        ({"method": "mcd", "gate": "topk", "penalty_step": True}, "a penalty"),
        ({"memory_size": 8}, "only acts with --dependent"),
        ({"method": "rnp", "unit": "sentence", "dependent": True}, "--budget=corpus or text"),
        ({"method": "rnp", "preset": "paper", "selection": 0.2}, "another --controller"),
        ({"method": "seat", "radius": 0}, "--radius is 0, but must be above 0"),
        ({"method": "word_at", "radius": -1}, "must be above 0"),
        ({"method": "seat", "stability_weight": 0, "radius": 1}, "acts with --stability_weight"),
        ({"method": "seat", "task": "beer_rating"}, "which has ratings"),
        ({"encoder": "bert"}, "conv, hf:MODEL"),
        ({"encoder": "hf:a/b", "embeddings": "random"}, "needs its own word vectors"),
        ({"encoder": "hf:a/b", "hidden_size": 8}, "not pretrained"),
        ({"method": "full", "task": "snli"}, "which has pairs. Choose one of: attention, hardkuma"),
        ({"method": "a2r", "task": "beer_rating"}, "which has ratings"),
        ({"task": "snli", "encoder": "gru"}, "does not use --encoder on snli"),
        ({"task": "snli", "bias": 0.8}, "classifies single texts"),
        ({"task": "snli", "unknown_buckets": 10}, "whole words"),
        ({"task": "beer", "aspect": "all"}, "needs --task=beer_rating"),
        ({"task": "beer_rating", "aspect": "all", "extra_data": True}, "a single --aspect"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with refused(message):
        resolve({"task": "sst"} | options)


def test_flags_beat_the_preset_which_is_table_5():
    config = resolve({"task": "sst", "preset": "paper", "epochs": np.int64(3)}).flat()
    table_5 = {
        "learning_rate": 2e-4,
        "hidden_size": 150,
        "batch_size": 25,
        "dropout": 0.5,
        "weight_decay": 1e-6,
        "encoder": "lstm",
        "train_embeddings": False,
    }
    assert (table_5 | {"pooling": "final", "epochs": 3}).items() <= config.items()
    assert type(config["epochs"]) is int


def test_a_built_in_recipe_sets_only_options_that_its_method_has():
    for name, recipe in (item for each in RECIPES.values() for item in each.items()):
        known = vars(RunConfig()) | vars(recipe.config())
        check_presets(name, recipe)
        for key, overrides in recipe.layers.items():
            assert overrides.keys() <= known.keys(), (name, key)


def test_every_config_is_flat_data():
    for config in {recipe.config for each in RECIPES.values() for recipe in each.values()}:
        _, *ancestors, _ = config.__mro__  # Without itself and `object`.
        assert len(ancestors) <= 5, config
        members = inspect.getmembers(config, lambda m: callable(m) or isinstance(m, property))
        assert [name for name, _ in members if not name.startswith("__")] == [], config


def test_a_change_is_judged_without_building_a_config():
    config = resolve({"task": "sst", "method": "fr"}).method
    assert accepts(config, "mitigation", "weight")
    assert not accepts(config, "mitigation", "pretrain") and not accepts(config, "epochs", 0)


def test_print_config_gives_flags_that_repeat_the_run_and_their_origins(tmp_path, capsys):
    rows = [f"{word} one {i},{word}" for i in range(40) for word in ("good", "bad")]
    (tmp_path / "my rows.csv").write_text("\n".join(["text,label", *rows]))

    def printed(*flags):
        run_command("train", "--print_config", *flags)
        lines = (line.split(" # from ") for line in capsys.readouterr().out.splitlines())
        return {shlex.split(flag)[0]: origin for flag, origin in lines}

    first = printed("--task=my rows.csv", "--method=rnp", "--nocalibrate")
    assert {
        "--method=bernoulli": "you",
        "--nocalibrate": "you",
        "--label_column=label": "your data",
        "--pooling=max_kept": "bernoulli's preset",
        "--epochs=30": "the number of your rows",
        "--seed=0": "the default",
    }.items() <= first.items()
    assert printed(*first) == dict.fromkeys(first, "you")
    paper = printed("--task=beer_rating", "--preset=paper")
    assert paper["--hidden_size=200"] == "hardkuma's preset for 'paper beer_rating'"
    assert [path.name for path in tmp_path.iterdir()] == ["my rows.csv"]


def test_python_is_told_of_keywords_and_a_command_of_flags():
    with pytest.raises(JaxratError, match=r"^`budget='one'` .* needs `unit='sentence'`\.$"):
        resolve({"task": "sst", "budget": "one"})
    path = "C:\\it's `seed`.csv"
    assert as_flags(f"`task={path!r}` `k=3` `kk`") == f"--task={path} --k=3 `kk`"


@pytest.mark.parametrize("task", TASKS)
def test_the_settings_in_effect_can_be_given_back(task):
    recipes = RECIPES.get(task, RECIPES[TASKS[task].kind])
    units = [None, "word", "sentence"]
    for method, preset, unit in itertools.product(recipes, ["default", "paper"], units):
        recipe = recipes[method]
        if unit and not hasattr(recipe.config, "unit"):
            continue
        config = resolve({"method": method, "task": task, "preset": preset, "unit": unit})
        assert resolve(config.in_effect()) == config


def test_defaults_follow_the_aspect_and_the_unit():
    def settings(**options):
        return resolve({"method": "rnp", "task": "beer", **options}).in_effect()

    assert {
        "method": "bernoulli",
        "unit": "sentence",
        "budget": "one",
    }.items() <= settings().items()
    assert "selection" not in settings()
    rates = [settings(unit="word", aspect=aspect)["selection"] for aspect in ("aroma", "palate")]
    assert rates == [0.16, 0.12]


@pytest.mark.parametrize(
    ("options", "budget"),
    [
        ({}, "text"),
        ({"finetune": "2"}, "text"),
        *(({name: False}, "corpus") for name in ("calibrate", "keep_one")),
        ({"relative": True}, "corpus"),
        ({"preset": "paper"}, "corpus"),
        ({"finetune": "none"}, "corpus"),
        ({"task": "beer"}, "corpus"),
    ],
)
def test_a_tuned_hardkuma_keeps_one_share_unless_a_setting_needs_a_threshold(options, budget):
    assert resolve({"task": "sst2", "encoder": "hf:a/b"} | options).method.budget == budget


def test_the_default_folder_follows_from_the_settings():
    def name(**options):
        return default_workdir({"task": "sst", **options}).as_posix()

    assert name() == name(seed=0) == "runs/hardkuma-sst"
    assert name(task="beer", method="rnp", aspect="aroma") == "runs/bernoulli-beer-aroma"
    assert len({name(), name(seed=1), name(seed=2), name(selection=0.2)}) == 4


def test_swaps_are_refused_on_ratings_which_have_no_stability_scores():
    with refused("--swaps only acts with a task that classifies"):
        resolve({"method": "attention", "task": "beer_rating", "swaps": 2})
