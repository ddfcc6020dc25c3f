"""float32 holds on every device. bfloat16 reaches the networks' products, and nothing else."""

import ast

import jax
import numpy as np
import pytest
from conftest import ROOT
from jax.extend.core import jaxprs_in_params
from texts import (
    ROWS,
    assert_multiplies_in_float32,
    packed,
    random_table,
    random_texts,
    traced_steps,
)

import jaxrat
from jaxrat.config.resolve import resolve
from jaxrat.core.method import Problem
from jaxrat.core.precision import jit
from jaxrat.methods import RECIPES
from jaxrat.nets.players import ENCODERS

DATA = random_texts([9, 4, 12, 5])
DATA = DATA._replace(answers=np.eye(2, dtype="f")[DATA.labels], importance=np.ones(30, "f"))
BATCH, TABLE = packed(DATA, [[0, 1], [2], [3]], steps=16), random_table(6)
SIZE = 7  # No other axis is a multiple of it, so it marks a network's arrays.
CASES = [
    *(
        {"method": name} | ({"encoder": "conv"} if hasattr(recipe.config, "encoder") else {})
        for name, recipe in RECIPES["texts"].items()
        if hasattr(recipe.config, "precision")
    ),
    *({"method": "full", "encoder": encoder} for encoder in ENCODERS if encoder != "conv"),
    *({"task": "snli", "method": name} for name in RECIPES["pairs"]),
    {"task": "beer_rating"},
]


def equations(jaxpr):
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from equations(inner)


@pytest.mark.parametrize("options", CASES, ids=lambda options: "-".join(options.values()))
def test_networks_multiply_in_bfloat16_and_all_else_stays_in_float32(options):
    run, config = resolve({"task": "sst", "precision": "bfloat16", "hidden_size": SIZE, **options})
    method = run.recipe.build(config, Problem(2, 6, 3, ROWS, shares=(0.5, 0.5)))
    [traced] = traced_steps(method, TABLE, BATCH, method.stages[-1:])
    assert "bfloat16" not in {x.dtype.name for x in jax.tree.leaves(traced.out_info)}

    products, logarithms = set(), set()
    for equation in equations(traced.jaxpr):
        arrays = [variable.aval for variable in equation.invars]
        if equation.primitive.name == "dot_general":
            if any(size % SIZE == 0 for array in arrays for size in array.shape):
                products |= {array.dtype.name for array in arrays}
        elif equation.primitive.name in ("log", "log1p", "expm1"):
            logarithms.add(arrays[0].dtype.name)
    assert (products, logarithms - {"float32"}) == ({"bfloat16"}, set())


def test_only_what_jaxrat_compiles_multiplies_in_float32():
    def lowered(compiled):
        return jax.export.export(compiled(jax.grad(lambda x: (x @ x).sum())), platforms=["tpu"])(x)

    x = np.eye(2, dtype="f")
    assert_multiplies_in_float32(lowered(jit).mlir_module())
    assert "HIGHEST" not in lowered(jax.jit).mlir_module()


def test_no_model_is_compiled_at_jaxs_own_precision():
    """Modules must compile with `precision.jit`. Lockstep only wraps steps that already do."""
    sources = ROOT.glob("jaxrat/**/*.py")
    users = {
        path.name
        for path in sources
        for node in ast.walk(ast.parse(path.read_text("utf-8")))
        if isinstance(node, ast.Attribute) and node.attr == "jit"
    }
    assert users <= {"precision.py", "lockstep.py"}


@pytest.mark.slow
def test_it_learns_toy_in_bfloat16(optimised):
    options = {"faithfulness_examples": 0, "audit": False, "quiet": True}
    scores = jaxrat.train(task="toy", method="a2r", precision="bfloat16", **options).metrics["test"]
    assert scores["accuracy"] > 0.95
    assert scores["token_f1_micro"] > 0.8
