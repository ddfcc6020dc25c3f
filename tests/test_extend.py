import dataclasses
import json
from pathlib import Path

import pytest
from conftest import assert_exports_the_same, python_examples, refused, run_command
from test_contract import BATCH, TABLE
from texts import ROWS, assert_lowers_for_accelerators

import jaxrat
from jaxrat import extend
from jaxrat.config.resolve import resolve
from jaxrat.methods import RECIPES

pytestmark = pytest.mark.usefixtures("own_registry")
GAUSSIAN, VOTING, SIGMOID = python_examples("docs/architecture.md")


def test_a_gate_from_a_file_learns_and_its_run_needs_that_file(capsys, optimised):
    Path("gaussian.py").write_text(GAUSSIAN)
    flags = "--plugin", "gaussian.py", "--workdir=run"
    options = "--method=gaussian", "--sigma=0.4", "--noaudit", "--faithfulness_examples=0"
    run_command("train", *flags, *options, "--task=toy", "--quiet")
    model = jaxrat.load("run")
    assert model.config["sigma"] == 0.4
    assert min(model.metrics["test"][name] for name in ("accuracy", "token_f1_micro")) > 0.8

    del RECIPES["texts"]["gaussian"], RECIPES["ratings"]["gaussian"]
    with refused(r"a run of gaussian.*Give the --plugin"):
        run_command("explain", "--workdir=run", "--text=Stale bread.")
    run_command("explain", *flags, "--text=Stale, burnt bread.")
    assert json.loads(capsys.readouterr().out)["label"] == "negative"


@pytest.mark.filterwarnings("ignore::jaxrat.JaxratWarning")
def test_a_whole_method_trains_is_audited_and_exports():
    exec(VOTING, names := {})
    assert names["model"].audit["checks"]
    assert_exports_the_same(names["model"], ["Stale bread.", "Kind staff and a lovely soup."])


def test_the_gate_in_the_docs_needs_only_its_registry_line():
    exec(SIGMOID, names := {})
    RECIPES["texts"]["sigmoid"] = recipe = names["RECIPE"]
    config = resolve({"method": "sigmoid", "task": "toy"})
    method = recipe.build(config.method, extend.Problem(2, 4, 3, ROWS))
    assert_lowers_for_accelerators(method, TABLE, BATCH)


def config_with(name, kind, default):
    fields, bases = [(name, kind, default)], (extend.TrainingConfig,)
    return dataclasses.make_dataclass("Own", fields, bases=bases, frozen=True, kw_only=True)


class Undecorated(extend.TrainingConfig):
    sigma: float = extend.option(0.5, "Noise.")


@pytest.mark.parametrize(
    ("name", "config", "layers", "message"),
    [
        ("rnp", extend.TrainingConfig, {}, "of its own"),
        ("My method", extend.TrainingConfig, {}, "lower-case"),
        ("own", dict, {}, "subclass of TrainingConfig"),
        ("own", Undecorated, {}, "needs @dataclasses.dataclass"),
        ("own", config_with("sigma", float, 0.5), {}, r"option\(default, description\)"),
        ("own", config_with("sigma", "float", extend.option(0.5, "")), {}, "__future__"),
        ("own", config_with("scale", float, extend.option(0.5, "")), {}, "Rename"),
        ("own", config_with("seed", int, extend.option(1, "")), {}, "Rename"),
        ("own", config_with("temperature", str, extend.option("hot", "")), {}, "Rename"),
        ("own", extend.TrainingConfig, {"": {"epoch": 1}}, "sets epoch"),
        ("own", extend.TrainingConfig, {"defualt sst": {}}, "can never apply: 'defualt'"),
        ("own", extend.TrainingConfig, {"paper a.csv": {"epochs": 0}}, "--epochs is 0"),
    ],
)
def test_what_a_run_could_not_hold_is_refused(name, config, layers, message):
    with refused(message):
        extend.register(name, extend.Recipe(config, None, layers))
    assert "own" not in RECIPES["texts"]


def test_two_methods_cannot_give_one_option_two_types():
    whole, real = (config_with("sigma", kind, extend.option(1, "")) for kind in (int, float))
    extend.register("one", extend.Recipe(whole, None))
    extend.register("one", extend.Recipe(real, None))
    with refused("Rename"):
        extend.register("other", extend.Recipe(whole, None))


@pytest.mark.parametrize(
    ("plugin", "message"),
    [
        ("absent.py", "does not exist"),
        ("absent", "No module named 'absent'"),
        ("broken.py", r"failed at line 2 \(ZeroDivisionError"),
        ("clashing.py", "hosts, which is a flag already"),
    ],
)
def test_a_bad_plugin_is_named(plugin, message):
    Path("broken.py").write_text("\n1 / 0\n")
    Path("clashing.py").write_text(GAUSSIAN.replace("sigma", "hosts"))
    with refused(message):
        run_command("train", f"--plugin={plugin}", "--task=toy")
