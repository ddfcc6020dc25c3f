import numpy as np
import pytest

from jaxrat import JaxratError
from jaxrat.config import default_workdir, resolve
from jaxrat.data.tasks import TASKS
from jaxrat.methods import METHODS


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
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(JaxratError, match=message):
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


def test_recipes_set_only_options_that_exist():
    for method, recipe in METHODS.items():
        assert recipe.tasks.keys() <= TASKS.keys()
        for layer in [*recipe.presets.values(), *recipe.tasks.values()]:
            assert (
                layer.items() <= resolve({"method": method, "task": "toy", **layer}).flat().items()
            )


def test_the_default_folder_follows_from_the_settings():
    def name(**options):
        return default_workdir(resolve({"task": "sst", **options})).as_posix()

    assert name() == name(seed=0) == "runs/hardkuma-sst"
    assert len({name(), name(seed=1), name(seed=2), name(selection=0.2)}) == 4
