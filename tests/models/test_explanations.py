"""Explanations are checked against scikit-learn's predictions for every cell of a small forest."""

from itertools import combinations

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier

from jitai_models.explanations.flips import find_smallest_flip
from jitai_models.explanations.forest import Forest
from jitai_models.explanations.implicants import find_shortest_implicant
from jitai_models.explanations.sweeps import compute_monotonicity, compute_partial_dependence

# Trees, depth and predictors. Deep trees have pure leaves, so an even number of them often tie.
SHAPES = [(1, 1, 2), (2, 6, 3), (4, 5, 3), (5, 2, 4), (6, 3, 4), (13, 3, 5)]


def fit_forest(tree_count, depth, predictor_count, seed=0, row_count=60):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(row_count, predictor_count)).round(1)
    outcome = rows[:, 0] - rows[:, 1] * rows[:, -1] + rng.normal(size=row_count) > 0
    model = RandomForestClassifier(tree_count, max_depth=depth, random_state=seed)
    return model.fit(rows, outcome), rows


class CellEnumeration:
    """The float32 values on both sides of every threshold, and the class of every combination."""

    def __init__(self, model, vote=False):
        self.axes = [self._build_axis(model, index) for index in range(model.n_features_in_)]
        self.points = np.stack(np.meshgrid(*self.axes, indexing="ij"), axis=-1)
        rows = self.points.reshape(-1, len(self.axes))
        if vote:
            classes = np.mean([tree.predict(rows) for tree in model.estimators_], axis=0) > 0.5
        else:
            classes = model.predict(rows)
        self.classes = classes.reshape(self.points.shape[:-1])

    @staticmethod
    def _build_axis(model, predictor):
        """Return one value per cell: its maximum, or a large value for the unbounded last cell."""
        tree_count = [tree.tree_ for tree in model.estimators_]
        cuts = np.concatenate([tree.threshold[tree.feature == predictor] for tree in tree_count])
        float32_cuts = cuts.astype(np.float32)
        highest = np.where(
            float32_cuts > cuts, np.nextafter(float32_cuts, np.float32(-9)), float32_cuts
        )
        return np.append(np.unique(highest), 1e9).astype(float)

    def find_cell(self, instance):
        return [
            axis.searchsorted(np.float32(value))
            for axis, value in zip(self.axes, instance, strict=True)
        ]

    def get_spans(self, ranges):
        """Return each predictor's half-open range of cell indices."""
        bounds = [ranges.get(index, (-np.inf, np.inf)) for index in range(len(self.axes))]
        return [
            list(axis.searchsorted(bound, "right"))
            for axis, bound in zip(self.axes, bounds, strict=True)
        ]

    def get_classes(self, spans):
        return set(np.unique(self.classes[tuple(slice(*span) for span in spans)]))

    def count_required_predictors(self, instance):
        """Return the size of the smallest set of predictors that determines the class."""
        instance_cell, indices = self.find_cell(instance), range(len(self.axes))
        for size in range(len(instance_cell) + 1):
            for fixed in combinations(indices, size):
                spans = [
                    (instance_cell[index], instance_cell[index] + 1) if index in fixed else (None,)
                    for index in indices
                ]
                if len(self.get_classes(spans)) == 1:
                    return size
        raise AssertionError


@pytest.mark.parametrize("shape", SHAPES)
def test_the_arrays_predict_bit_for_bit_as_scikit_learn_even_at_thresholds(shape):
    model, rows = fit_forest(*shape)
    forest, probes = Forest.from_sklearn(model), [rows]
    for predictor in range(shape[2]):
        for cut in forest.get_thresholds(predictor):
            for value in (cut, np.nextafter(cut, 9), np.nextafter(cut, -9), round(cut, 2)):
                probes.append(np.where(np.arange(shape[2]) == predictor, value, rows[:10]))
    probes = np.vstack(probes)
    assert (forest.predict_probability(probes) == model.predict_proba(probes)[:, 1]).all()
    assert (forest.predict(probes) == model.predict(probes)).all()


@pytest.mark.parametrize("vote", [False, True])
@pytest.mark.parametrize("shape", SHAPES)
def test_an_implicant_is_sufficient_shortest_and_cannot_be_widened(shape, vote):
    model, rows = fit_forest(*shape)
    forest, enumeration = Forest.from_sklearn(model, vote=vote), CellEnumeration(model, vote)
    for instance in rows[:6]:
        implicant = find_shortest_implicant(forest, instance)
        spans = enumeration.get_spans(implicant.ranges)
        assert (implicant.is_shortest, implicant.is_widest) == (True, True)
        assert all(low < instance[index] <= high for index, (low, high) in implicant.ranges.items())
        assert enumeration.get_classes(spans) == {implicant.prediction}
        assert len(implicant.ranges) == enumeration.count_required_predictors(instance)
        for index, (first, stop) in enumerate(spans):
            for wider in ([first - 1, stop], [first, stop + 1]):
                if wider[0] >= 0 and wider[1] <= len(enumeration.axes[index]):
                    assert (
                        len(enumeration.get_classes([*spans[:index], wider, *spans[index + 1 :]]))
                        == 2
                    )


def test_a_margin_finer_than_the_solvers_rounding_is_still_exact():
    shares = np.array([0.5, 0.5 - 1e-12, 0.5, 0.5 + 1e-12, 0.5])
    forest = Forest(
        roots=np.array([0]),
        feature=np.array([0, -1, 0, -1, -1]),
        threshold=np.array([1.0, 0, 2.0, 0, 0]),
        children=np.array([[1, 2], [1, 1], [3, 4], [3, 3], [4, 4]]),
        shares=np.column_stack([1 - shares, shares]),
    )
    implicants = [find_shortest_implicant(forest, np.array([value])) for value in (0.0, 1.5, 3.0)]
    assert [(implicant.prediction, implicant.ranges[0]) for implicant in implicants] == [
        (False, (-np.inf, 1)),
        (True, (1, 2)),
        (False, (2, np.inf)),
    ]


def test_an_implicant_is_sufficient_but_not_shortest_when_the_effort_runs_out():
    model, rows = fit_forest(100, 4, 15, row_count=200)
    implicant = find_shortest_implicant(Forest.from_sklearn(model), rows[0], effort=100_000)
    assert not implicant.is_shortest
    low, high = np.clip([implicant.ranges.get(index, (-4, 4)) for index in range(15)], -4, 4).T
    corners = np.where(np.random.default_rng(0).random((5000, 15)) < 0.5, low + 1e-9, high)
    assert len(implicant.ranges) < 15
    assert (model.predict(corners) == implicant.prediction).all()


@pytest.mark.parametrize("shape", SHAPES[1:])
def test_no_smaller_change_flips_the_prediction(shape):
    model, rows = fit_forest(*shape, seed=1)
    forest = Forest.from_sklearn(model)
    enumeration = CellEnumeration(model)
    sds = np.arange(shape[2]) + 0.5
    for instance in rows[:5]:
        flip, prediction = find_smallest_flip(forest, instance, sds), model.predict([instance])[0]
        changed = [flip.values.get(index, value) for index, value in enumerate(instance)]
        gaps = [
            np.abs(np.clip(value, np.append(-np.inf, axis[:-1]), axis) - value) / sd
            for value, axis, sd in zip(instance, enumeration.axes, sds, strict=True)
        ]
        nearest = sum(np.meshgrid(*gaps, indexing="ij"))[enumeration.classes != prediction].min()
        assert flip.is_smallest
        assert model.predict([changed])[0] != prediction
        assert flip.distance == pytest.approx(nearest, abs=0.001 * shape[2])


def test_a_constant_forest_has_an_empty_implicant_and_no_flip():
    rows = np.arange(100.0)[:, None]
    model = RandomForestClassifier(3, min_samples_leaf=20, random_state=0)
    forest = Forest.from_sklearn(model.fit(rows, np.arange(100) % 20 == 0))
    assert find_shortest_implicant(forest, rows[0]).ranges == {}
    flip = find_smallest_flip(forest, rows[0], np.ones(1))
    assert (flip.values, flip.is_smallest) == ({}, True)


def test_sweeps_report_monotonicity_and_partial_dependence():
    rows = np.random.default_rng(0).choice(np.arange(-7, 8, 2) / 8, (600, 3))
    outcome = (rows[:, 0] > -0.5) & (rows[:, 1] < 0.5) & (np.abs(rows[:, 2]) < 0.75)
    model = RandomForestClassifier(3, max_features=None, random_state=0).fit(rows, outcome)
    forest = Forest.from_sklearn(model)
    rising, falling, peaked = (compute_monotonicity(forest, rows, index) for index in range(3))
    assert [rising.rises, falling.falls, peaked.mixed] == pytest.approx([0.75**2] * 3, abs=0.06)
    assert (rising.falls, falling.rises) == (0, 0)
    dependence = compute_partial_dependence(forest, rows, 0)
    assert dependence.get_positive_rate(0.9) == model.predict(np.where([1, 0, 0], 0.9, rows)).mean()
    assert (dependence.positive_rates.min(), dependence.positive_rates.max()) == (
        0,
        pytest.approx(rising.rises),
    )
