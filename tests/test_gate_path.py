"""The gradients inside a Hugging Face classifier, and the explanations that they give."""

import numpy as np
import pytest
from conftest import refused
from test_classifier import PAIRS, TEXTS, saved_classifier

import jaxrat
from jaxrat.blackbox import gradients
from jaxrat.data.text.tokenizer import cut


@pytest.fixture
def model(tmp_path):
    return saved_classifier(tmp_path / "bert")


def test_a_gate_is_the_slope_that_finite_differences_give_and_0_hides_a_word(model):
    network = jaxrat.explainer(model)._model.network
    pieces, other = network.reader.encode(["the film a ."]), network.reader.encode(["the . a ."])

    def log_odds(text, place, gate):
        gates_and_blends = text.gates_and_blends.copy()
        gates_and_blends[0, place] = gate
        [logits] = network.logits([text._replace(gates_and_blends=gates_and_blends)])
        return logits[1] - np.logaddexp(logits[0], logits[2])

    [slopes] = network.slopes([pieces], [1], 0, log_odds=True)
    gaps = [(log_odds(pieces, i, 1.01) - log_odds(pieces, i, 0.99)) / 0.02 for i in range(6)]
    np.testing.assert_allclose(slopes, gaps, atol=2e-3)
    assert log_odds(pieces, 2, 0) == pytest.approx(log_odds(other, 2, 0), abs=1e-6)
    assert abs(log_odds(pieces, 2, 1) - log_odds(other, 2, 1)) > 1e-2


def test_the_gates_gradients_add_up_to_what_the_words_add_with_enough_points(model):
    predictor = (explainer := jaxrat.explainer(model))._model
    [questions] = explainer._questions([("a filmsy film", "the .")], 2)
    whole = predictor.network.reader.encode(questions[0].units.sides)
    closed = whole._replace(gates_and_blends=np.stack([whole.sides < 0, whole.gates_and_blends[1]]))
    logits = predictor.network.logits([whole, closed])
    odds = logits[:, 2] - np.logaddexp(logits[:, 0], logits[:, 1])
    [scores] = gradients.integrate(predictor, questions, 0, *gradients.quadrature(400))
    assert len(scores) == 5
    assert scores.sum() == pytest.approx(odds[0] - odds[1], rel=0.02)


def test_the_gates_slopes_are_their_three_points_by_finite_differences(model):
    explainer, text = jaxrat.explainer(model), "the film a . a"
    network = explainer._model.network
    pieces = network.reader.encode([text])

    def slopes(gates):
        steps = np.vstack([np.diag(gates), -np.diag(gates)]) / 100
        gates_and_blends = [np.stack([[1, *(gates + step), 1], np.ones(7)]) for step in steps]
        logits = network.logits(
            [pieces._replace(gates_and_blends=each) for each in gates_and_blends]
        )
        up, down = (logits[:, 1] - np.logaddexp(logits[:, 0], logits[:, 2])).reshape(2, 5)
        return (up - down) * 50 / gates

    early = slopes(np.full(5, 1 / 36)) / 9 + slopes(np.full(5, 1 / 4)) / 3
    leads = np.arange(5) == (np.sign(early.sum()) * early).argmax()
    last = slopes(np.where(leads, 1 / 36, 25 / 36)) * np.where(leads, 1 / 9, 5 / 9)
    [questions] = explainer._questions([text], 1)
    [found] = gradients.gate_slopes(explainer._model, questions)
    np.testing.assert_allclose(found, early + last, atol=2e-3)


def log_odds(e, name):
    return np.log(e.probabilities[name] / (1 - e.probabilities[name]))


def test_scores_add_up_and_no_word_that_the_answer_needs_is_against_it(model):
    rng, explainer = np.random.default_rng(0), jaxrat.explainer(model)
    texts = [" ".join(rng.choice(["a", "film", "the", "films", "."], 5)) for _ in range(60)]
    found, [empty] = explainer.explain(texts), explainer.explain([""])
    [questions, rest] = explainer._questions(texts, None)
    slopes = gradients.gate_slopes(explainer._model, questions + rest)
    copies = [cut(e.text, e.offsets, np.arange(5) != i) for e in found for i in range(5)]
    labels = np.reshape([e.label for e in explainer.explain(copies)], (-1, 5))
    needed = labels != np.array([e.label for e in found])[:, None]
    assert (np.array(slopes)[needed] < 0).any()  # The gradients alone get some of these wrong.
    assert (np.array([e.scores for e in found])[needed] >= 0).all()
    gaps = [sum(e.scores) - log_odds(e, e.label) + log_odds(empty, e.label) for e in found]
    assert np.mean(np.abs(gaps) < 1e-4) > 0.7  # The others' answers are weaker than no text's.
    assert any(min(e.scores) < 0 for e in found)


@pytest.mark.slow
def test_a_negated_word_is_not_drawn_against_the_answer_of_a_real_model():
    explainer = jaxrat.explainer("hf:distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    negated = {"Not bad at all.": "bad", "It isn't terrible.": "terrible", "Never dull.": "dull"}
    for e in explainer.explain(negated.keys()):
        assert (e.label, len(e.commit)) == ("POSITIVE", 40)
        assert e.scores[e.tokens.index(negated[e.text])] > 0


def test_integrated_gradients_are_captums(model):
    pytest.importorskip("captum")
    from benchmarks.explain import Theirs

    theirs = Theirs(model.removeprefix("hf:")).captum("the films a .", 2)
    [e] = jaxrat.explainer(model, "integrated_gradients").explain(["the films a ."], "good")
    np.testing.assert_allclose(e.scores, np.add.reduceat(theirs, [1, 2, 4, 5]), atol=1e-4)


def test_a_text_is_explained_alike_among_others_and_for_any_label(model):
    explainer = jaxrat.explainer(model, selection=0.5)
    [alone], found = explainer.explain(TEXTS[1:2]), explainer.explain(TEXTS * 8)
    for e in found[1::5]:
        np.testing.assert_allclose(e.scores, alone.scores, rtol=1e-5, atol=1e-5)
    assert alone.tokens == ["a", "FÍLMSY", "film", "\U0001f600", ",", "is", "n't", "it", "?"]
    assert [alone.text[a:b] for a, b in alone.offsets] == alone.tokens
    assert alone.target == alone.label
    assert sorted(np.compress(alone.mask, alone.scores)) == sorted(alone.scores)[-5:]
    assert (found[2].tokens, found[2].scores, found[2].mask) == ([], [], [])
    for label in ("Bad", "bad", 0, "0"):
        assert explainer.explain(TEXTS[:1], label)[0].target == "Bad"
    with refused(r"--target_label is 'fine', but the labels of .* are: Bad, so-so, good\."):
        explainer.explain(TEXTS, "fine")


def test_a_long_text_is_never_cut_silently(model):
    with pytest.warns(jaxrat.JaxratWarning, match="reads only 12 of its words") as caught:
        long, pair, short = jaxrat.explainer(model).explain(
            ["a film " * 9, PAIRS[1], "a film " * 6]
        )
    assert len(caught) == 1
    assert (long.truncated, len(long.scores), short.truncated) == (True, 12, False)
    assert long.probabilities == pytest.approx(short.probabilities, abs=1e-6)
    assert (pair.truncated, pair.boundary, pair.tokens[:3]) == (True, 1, ["a", "the", "films"])
    assert pair.text == "\n".join(PAIRS[1])
    assert "too long" in long._repr_html_()


def test_several_labels_each_get_a_mask_and_numbers_get_no_probabilities(tmp_path):
    model = saved_classifier(tmp_path / "bert", problem_type="multi_label_classification")
    explainer = jaxrat.explainer(model)
    found = explainer.explain(TEXTS[:2])
    assert any(e.label for e in found)
    for e in found:
        assert e.label == [*e.masks] == [name for name, p in e.probabilities.items() if p > 0.5]
        assert all(explainer.explain([e.text], k)[0].mask == mask for k, mask in e.masks.items())
    [rated] = jaxrat.explainer(model, label_type="number").explain(TEXTS[:1], found[0].target)
    assert rated.probabilities == {}
    assert 1 / (1 + np.exp(-rated.label["good"])) == pytest.approx(found[0].probabilities["good"])
    np.testing.assert_allclose(rated.scores, found[0].scores, rtol=1e-5, atol=1e-5)
