"""What every registered recipe promises, checked on arrays. `test_contract_runs` trains each."""

import functools

import chex
import jax
import numpy as np
import optax
import pytest
from recipes import ENTRIES, Entry, each_recipe
from texts import (
    ROWS,
    assert_lowers_for_accelerators,
    assert_multiplies_in_float32,
    packed,
    random_table,
    random_texts,
    random_weights,
)

from jaxrat.config.resolve import resolve
from jaxrat.core.kernel import first_state, train_step
from jaxrat.data.text.ngrams import BUCKETS, NGRAMS_PER_WORD, NgramTable
from jaxrat.export.function import explain_for_any_shape
from jaxrat.extend import Problem

LENGTHS = [9, 4, 12, 1, 7, 3]
NARROW = [[0, 1], [2, 3], [4, 5]], 16
WIDE = [[3, 2, 0, 1], [5, 4]], 256, 3
BATCH = packed(random_texts(LENGTHS), *NARROW)
TABLE, KEY = random_table(4), jax.random.key(0)
NGRAM_ROWS, IMAGE, PIXELS = 50, (4, 3, 1), 12
NGRAMS = NgramTable(np.arange(BUCKETS, dtype=np.int32) % NGRAM_ROWS, np.ones(NGRAM_ROWS, "f4"))
# The options that ask for each group of the registry. A group with new recipes needs a line here.
GROUP_OPTIONS = {
    "texts": {"task": "beer"},
    "ratings": {"task": "beer_rating"},
    "pairs": {"task": "snli"},
    "images": {"task": "mnist"},
    "linear": {"task": "reviews.csv", "embeddings": "random"},
    "imdb_shortcut": {"task": "imdb_shortcut"},
}


@pytest.fixture(scope="module", params=each_recipe())
def entry(request):
    """As a fixture, it runs a recipe's tests in a row, so that they share what is compiled."""
    return request.param


def with_ngrams(ids):
    """Appends made-up hashes of each word's n-grams, which a linear predictor reads."""
    return np.concatenate([ids, -ids * np.arange(1, 1 + NGRAMS_PER_WORD, dtype=np.int32)], -1)


def make_batch(entry, lengths, *packing):
    """Returns random texts, with all that the recipe's group reads."""
    if entry.group == "pairs":
        lengths = np.maximum(lengths, 2)
    data, rng = random_texts(lengths), np.random.default_rng(0)
    if entry.group == "pairs":
        sides = [np.arange(length) >= length // 2 for length in lengths]
        data = data._replace(sentences=np.concatenate(sides).astype(int))
    if entry.group == "ratings":
        data = data._replace(labels=rng.random((len(lengths), 2), np.float32))
    if entry.group == "linear":
        data = data._replace(ids=with_ngrams(data.ids))
    if entry.explains_black_box:
        answers = rng.dirichlet([1, 1], len(lengths)).astype(np.float32)
        data = data._replace(answers=answers, importance=rng.random(len(data.ids), np.float32))
    return packed(data, *packing)


def make_method(entry, **options):
    options = {"method": entry.name, **GROUP_OPTIONS[entry.group], **options}
    if entry.has_option("hidden_size") and entry != Entry("linear", "full"):
        options["hidden_size"] = 4
    config = resolve(options)
    assert config.run.recipe is entry.recipe
    problem = Problem(2, 4, steps_per_epoch=3, rows=ROWS, ngrams=(NGRAM_ROWS, 2))
    if entry.group == "images":
        problem = Problem(2, 1, steps_per_epoch=3, rows=PIXELS, image=IMAGE)
    method = entry.recipe.build(config.method, problem)
    if entry.group != "linear":
        return method

    def init(key, batch):
        params, extra = method.init(key, batch)
        return params | {"ngrams": NGRAMS}, extra

    return method._replace(init=init)


@functools.cache
def build(entry):
    """Returns a small method without dropout, whose noise would follow the packing."""
    options = {"epochs": 2, "weight_decay": 0.0, "switch_cost": 0.01, "teacher_epochs": 2}
    if entry.group == "texts":
        # A convolution compiles soonest. Two methods try a recurrent encoder each.
        encoder = {"hardkuma": "lstm", "fr": "gru"}.get(entry.name, "conv")
        options |= {"encoder": encoder, "train_embeddings": True}
    if entry.group != "imdb_shortcut" and not entry.explains_black_box:
        options["dropout"] = 0.0
    options = {name: value for name, value in options.items() if entry.has_option(name)}
    return make_method(entry, **options, **({"task": "sst"} if entry.group == "texts" else {}))


@functools.cache
def weights(entry):
    method, batch = build(entry), make_batch(entry, LENGTHS, *NARROW)
    params, extra = random_weights(method, TABLE, batch)
    params |= {"embeddings": TABLE} | ({"ngrams": NGRAMS} if "ngrams" in params else {})
    if method.prepare:
        extra = method.prepare(extra, TABLE, batch.ids[batch.valid])
    return jax.device_put((params, extra))


@functools.cache
def narrow_output(entry):
    explain = jax.jit(build(entry).explain)
    return jax.device_get(explain(*weights(entry), make_batch(entry, LENGTHS, *NARROW)))


def moved_players(before, after):
    same = jax.tree.map(np.array_equal, before.params, after.params)
    return {player for player in same if not jax.tree.all(same[player])}


def skip_untrained(method):
    if not method.stages:
        pytest.skip("It learns nothing, so it has no training step.")


def assert_steps_lower(entry, preset):
    skip_untrained(method := make_method(entry, preset=preset))
    if entry.name in ("gumbel_topk", "dr", "mcd"):  # Every gate has the same warm start.
        method = method._replace(stages=method.stages[-1:])
    if entry.group == "images":
        table = np.full((PIXELS, 1), 0.5, np.float32)
        batch = make_batch(entry, [PIXELS] * 2, [[0], [1]], PIXELS)
    else:
        table, batch = TABLE, make_batch(entry, LENGTHS, *NARROW)
    assert_lowers_for_accelerators(method, table, batch)


@pytest.mark.parametrize("preset", ["default", pytest.param("paper", marks=pytest.mark.slow)])
@pytest.mark.parametrize("entry", each_recipe(quick=lambda entry: True))
def test_each_step_lowers_for_accelerators_and_never_needs_a_second_trace(entry, preset):
    if (entry.group, preset) == ("linear", "paper"):
        pytest.skip("The linear recipes are in no paper.")
    assert_steps_lower(entry, preset)


@pytest.mark.slow
@pytest.mark.parametrize("entry", [e for e in ENTRIES if e.group in ("ratings", "images")], ids=str)
def test_each_step_lowers_on_ratings_and_images_too(entry):
    assert_steps_lower(entry, "default")


def test_exactly_the_listed_players_move_and_padding_changes_no_loss(entry):
    """Noise depends on the padded shape, so the two batches differ only in their packing."""
    skip_untrained(method := build(entry))
    one = make_batch(entry, [4, 1, 3], [[0, 1, 2], []], 12)
    other = make_batch(entry, [4, 1, 3], [[2, 0], [1]], 12)
    if entry == Entry("pairs", "hardkuma"):  # Its noise is drawn for each cell of the packing.
        other = one
    other = other._replace(ids=np.where(other.valid[..., None], other.ids, 7))
    for stage in method.stages:
        start = stage.enter(*weights(entry), KEY) if stage.enter else weights(entry)
        state = jax.jit(functools.partial(first_state, stage))(*start, np.zeros(2, "I"))
        step = jax.jit(functools.partial(train_step, stage))
        (after, info), (again, other_info) = (step(state, {}, batch) for batch in (one, other))
        chex.assert_trees_all_close((info, after.extra), (other_info, again.extra), atol=1e-5)
        listed = {player for update in stage.updates for player in update.players}
        assert moved_players(state, after) == listed


def test_an_update_moves_no_player_of_another():
    [stage] = build(mcd := Entry("texts", "mcd")).stages
    first, second = stage.updates
    still = stage._replace(updates=(first, second._replace(optimizer=optax.set_to_zero())))
    state = first_state(still, *weights(mcd), np.zeros(2, "I"))
    after, _ = jax.jit(functools.partial(train_step, still))(state, {}, BATCH)
    assert moved_players(state, after) == set(first.players)


@pytest.mark.parametrize("name", ["hardkuma", "bernoulli"])
def test_more_padding_changes_no_rate(name):
    entry = Entry("texts", name)
    start = weights(entry)

    @jax.jit
    def rates(batch):
        _, (_, info) = build(entry).stages[-1].updates[0].loss(*start, batch, KEY, 99)
        return info["selection"], info["transitions"]

    np.testing.assert_allclose(rates(make_batch(entry, LENGTHS, *WIDE)), rates(BATCH), atol=1e-5)


def exported_output(entry, batch):
    answers = [batch.answers] if entry.explains_black_box else []
    exported = explain_for_any_shape(
        build(entry), *weights(entry), pieces=batch.ids.shape[-1], classes=2 if answers else 0
    )
    assert_multiplies_in_float32(exported.mlir_module())
    lengths = batch.valid.sum(-1, dtype=np.int32)
    return jax.device_get(jax.jit(exported.call)(batch.ids, batch.sentences, lengths, *answers))


def test_its_export_gives_the_same_with_more_padding_and_no_neighbours(entry):
    batch, narrow = make_batch(entry, LENGTHS, *WIDE), narrow_output(entry)
    if build(entry).stages:
        wide = exported_output(entry, batch)
    else:  # A method that learns nothing has no export.
        wide = jax.device_get(jax.jit(build(entry).explain)(*weights(entry), batch))._asdict()
    for name, expected in narrow._asdict().items():
        corner = tuple(map(slice, expected.shape))
        np.testing.assert_allclose(wide[name][corner], expected, atol=1e-5, err_msg=name)
    assert narrow.gates.any() and not wide["gates"][~batch.valid].any()


def test_an_unselected_word_cannot_reach_the_prediction(entry):
    method = build(entry)
    if method.attend or entry.group in ("pairs", "imdb_shortcut") or entry.name == "cnn":
        assert method.predict is None
        pytest.skip("It reads every word, and offers no prediction under a mask.")
    if entry.explains_black_box:
        pytest.skip("The prediction is its black box's, which reads every word.")
    batch, output = make_batch(entry, LENGTHS, *NARROW), narrow_output(entry)
    predict = functools.partial(jax.jit(method.predict), weights(entry)[0])
    np.testing.assert_allclose(predict(batch, output.gates), output.logits, atol=1e-6)

    kept = batch.valid & (np.random.default_rng(0).random(batch.valid.shape) < 0.5)
    other_ids = batch.ids[..., :1] % (ROWS - 1) + 1
    other_ids = with_ngrams(other_ids) if entry.group == "linear" else other_ids

    def predict_with_other_words(where):
        ids = np.where(where[..., None], other_ids, batch.ids)
        return predict(batch._replace(ids=ids), kept.astype(np.float32))

    original = predict_with_other_words(np.zeros_like(kept))
    np.testing.assert_array_equal(predict_with_other_words(batch.valid & ~kept), original)
    assert not np.allclose(predict_with_other_words(kept), original)
