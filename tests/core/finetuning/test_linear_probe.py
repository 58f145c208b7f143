"""The linear probe and active learning, on synthetic embeddings with known grades."""

import numpy as np
import pytest
from building_damage.core.datasets.label_layers import Labels
from building_damage.core.domain.hazards import find_hazard
from building_damage.core.finetuning.active_learning import select_uncertain_diverse
from building_damage.core.finetuning.comparison import compute_confusion_matrix, compute_macro_f1
from building_damage.core.finetuning.linear_probe import LinearProbe, predict_grades
from building_damage.core.finetuning.logistic_regression import estimate_prior_shift
from building_damage.core.inference.embeddings import FEATURE_COUNT
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn.metrics import f1_score


def generate_embeddings(priors, model_skill, seed=0, bias=0.0):
    """The features encode the grade. `model_skill`, from 0 to 1, is how well the base logits do."""
    rng = np.random.default_rng(seed)
    truth = rng.choice(4, 2000, p=priors)
    severity = model_skill * truth + (1 - model_skill) * 0.2 + rng.normal(0, 0.4, len(truth)) + bias
    logits = -((severity[:, None] - np.arange(4)) ** 2) * 1.5
    features = np.column_stack([truth * 2.0, rng.normal(0, 1, (len(truth), 12))]) @ rng.normal(
        0, 1, (13, FEATURE_COUNT)
    )
    return np.column_stack([logits, features + rng.normal(0, 2, features.shape)]).astype(np.float16), truth


def draw_labels(truth, counts, seed=0):
    rng = np.random.default_rng(seed)
    rows = np.concatenate(
        [rng.choice(np.flatnonzero(truth == grade), count, False) for grade, count in counts.items()]
    )
    return Labels(rows, np.eye(4, dtype=bool)[truth[rows]], np.ones(len(rows), bool))


def fit_and_predict(embeddings, labels, hazard="other"):
    return predict_grades(embeddings, LinearProbe(embeddings, None, find_hazard(hazard).profile).fit(labels))


@pytest.mark.parametrize(("model_skill", "hazard"), [(1, "earthquake"), (0, "wildfire"), (0.5, "flood")])
def test_balanced_labels_do_not_inflate_damaged_count(model_skill, hazard):
    errors = []
    for seed in range(5):
        embeddings, truth = generate_embeddings([0.85, 0.1, 0.025, 0.025], model_skill, seed)
        predicted = fit_and_predict(embeddings, draw_labels(truth, dict.fromkeys(range(4), 10), seed), hazard)
        errors.append((predicted >= 2).sum() / (truth >= 2).sum() - 1)
        assert f1_score(truth >= 2, predicted >= 2) > 0.7
    assert np.abs(errors).mean() < 0.35


def test_labels_override_wrong_model_and_hazard_priors():
    embeddings, truth = generate_embeddings([0.3, 0, 0, 0.7], model_skill=0)
    predicted = fit_and_predict(embeddings, draw_labels(truth, {0: 10, 3: 10}), "flood")
    assert f1_score(truth >= 2, predicted >= 2) > 0.9


@pytest.mark.parametrize("counts", [{0: 1}, {3: 25}, {0: 40, 3: 1}, {0: 10, 3: 10}])
def test_few_or_imbalanced_labels_keep_f1_and_all_grades(counts):
    embeddings, truth = generate_embeddings([0.55, 0.2, 0.15, 0.1], model_skill=1)
    before, after = predict_grades(embeddings, None), fit_and_predict(embeddings, draw_labels(truth, counts))
    assert set(after) == {0, 1, 2, 3}
    assert f1_score(truth, after, average="macro") > f1_score(truth, before, average="macro") - 0.05


@pytest.mark.parametrize("seed", range(3))
def test_labels_that_contradict_no_confident_prediction_do_not_reverse_any(seed):
    embeddings, _ = generate_embeddings([0.15, 0.1, 0.1, 0.65], model_skill=1, seed=seed)
    p_damaged = softmax(embeddings[:, :4].astype(float), 1)[:, 2:].sum(1)
    # The analyst downgrades every uncertain building, and reviews no confident one.
    rows = np.flatnonzero((p_damaged > 0.3) & (p_damaged < 0.8))[:32]
    labels = Labels(rows, np.eye(4, dtype=bool)[np.zeros(32, int)], np.zeros(32, bool))
    assert (fit_and_predict(embeddings, labels)[p_damaged >= 0.89] < 2).mean() < 0.006


@pytest.mark.parametrize("seed", range(3))
def test_correcting_only_errors_does_not_lower_f1(seed):
    embeddings, truth = generate_embeddings([0.9, 0, 0.1, 0], model_skill=0.8, seed=seed)
    embeddings[:, 4:] = np.random.default_rng(seed).permutation(embeddings[:, 4:])  # Uninformative features.
    before = predict_grades(embeddings, None)
    rows = np.flatnonzero((before >= 2) != (truth >= 2))[:20]
    after = fit_and_predict(embeddings, Labels(rows, np.eye(4, dtype=bool)[truth[rows]], np.ones(20, bool)))
    assert f1_score(truth >= 2, after >= 2) > f1_score(truth >= 2, before >= 2) - 0.01


def test_prior_shift_recovers_known_class_fractions():
    rng = np.random.default_rng(0)
    values = rng.normal(np.where(rng.random(20_000) < 0.1, 1.5, -1.5))
    logits = np.column_stack([-1.5 * values, 1.5 * values])  # Exact for equal priors and unit variances.
    assert softmax(estimate_prior_shift(logits, np.array([0.5, 0.5]))) == pytest.approx([0.9, 0.1], abs=0.01)


def test_random_labels_correct_biased_threshold():
    embeddings, truth = generate_embeddings([0.5, 0.25, 0.2, 0.05], model_skill=1, bias=-0.8)
    rows = np.random.default_rng(0).permutation(len(truth))[:60]
    after = fit_and_predict(embeddings, Labels(rows, np.eye(4, dtype=bool)[truth[rows]], np.zeros(60, bool)))
    assert (predict_grades(embeddings, None) >= 2).mean() < 0.15
    assert (after >= 2).mean() == pytest.approx(0.25, abs=0.07)


def test_cross_validation_scores_shuffled_labels_at_chance():
    embeddings, truth = generate_embeddings([0.5, 0, 0, 0.5], model_skill=0)
    labels = draw_labels(np.random.default_rng(1).permutation(truth), {0: 40, 3: 40})
    predicted = LinearProbe(embeddings, None, find_hazard("other").profile).cross_validate(labels)
    assert ((predicted >= 2) == (labels.grades == 3)).mean() < 0.65


def test_label_allowing_minor_major_and_destroyed_never_counts_as_intact():
    masks = np.array([[0, 1, 1, 1]] * 4 + [[1, 1, 0, 0]] * 2, bool)
    labels, predicted = Labels(np.arange(6), masks, np.ones(6, bool)), np.array([0, 1, 2, 3, 1, 3])
    assert labels.count_by_grade() == [2, 0, 4, 0]
    expected = [[0, 0, 0, 0], [0, 1, 0, 1], [1, 1, 1, 0], [0, 0, 0, 1]]
    assert compute_confusion_matrix(labels, predicted).tolist() == expected
    assert compute_macro_f1(labels, predicted) == pytest.approx((1 / 2 + 1 / 2 + 2 / 3) / 3)


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 8), st.integers(0, 8))
def test_budgets_are_nested(grades, budget, increase):
    labels = Labels(np.arange(len(grades)), np.eye(4, dtype=bool)[grades], np.zeros(len(grades), bool))
    assert labels.limit_per_grade(budget).count_by_grade() == [
        min(budget, grades.count(grade)) for grade in range(4)
    ]
    assert set(labels.limit_per_grade(budget).rows) <= set(labels.limit_per_grade(budget + increase).rows)


def test_active_learning_selects_one_uncertain_building_per_unreviewed_cluster():
    rng = np.random.default_rng(0)
    clusters = np.repeat(np.arange(5), [60, 10, 10, 10, 10])
    embeddings = rng.normal(0, 1, (5, 4 + FEATURE_COUNT))[clusters] + rng.normal(
        0, 0.1, (100, 4 + FEATURE_COUNT)
    )
    confidence, is_reviewed = np.where(np.arange(100) % 2, 0.5, 0.99), np.arange(100) == 99
    order = select_uncertain_diverse(embeddings, confidence, is_reviewed, 4)
    assert sorted(clusters[order]) == [0, 1, 2, 3]
    assert (confidence[order] == 0.5).all()
