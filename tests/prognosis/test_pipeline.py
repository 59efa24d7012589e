"""The prognosis pipeline and its command, checked against reference implementations and noise."""

import json
import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline
from scipy.special import expit
from sklearn.linear_model import LassoCV, LinearRegression, LogisticRegression
from sklearn.metrics import make_scorer, roc_auc_score
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from jitai.prognosis.cohort import Roles, make_cohort
from jitai.prognosis.recipes import RECIPES
from jitai.prognosis.run import run_prognosis
from jitai_models.intervals import (
    Estimate,
    estimate_auc,
    estimate_auc_difference,
    estimate_brier_difference,
)
from jitai_models.net_benefit import compute_decision_curve, compute_net_benefit
from jitai_models.prognosis import boosting, forests, resampling
from jitai_models.prognosis.classification import compute_partial_correlation
from jitai_models.prognosis.explaining import explain
from jitai_models.prognosis.performance import estimate_cross_validated
from jitai_models.prognosis.preprocessing import IterativeImputer, Preprocessing
from jitai_models.prognosis.regressions import build_spline_basis, select_knots
from jitai_models.prognosis.selection import (
    correct_for_selection,
    select_by_one_standard_error,
    select_candidate,
)
from jitai_models.prognosis.stored import Prognosis
from jitai_models.prognosis.training import TrainingData, TrainingOptions
from jitai_models.state import deserialize_state, serialize_state
from tests.support.prognosis_cohort import make_prognosis_table


@pytest.fixture(autouse=True)
def few_trees(monkeypatch):
    """Reduce the forest sizes, which otherwise dominate the running time."""
    monkeypatch.setattr(forests, "TREE_COUNT", 20)
    monkeypatch.setattr(forests, "RANKING_TREE_COUNT", 10)


def create_noise_table(row_count=80, predictor_count=6, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(row_count, predictor_count))).add_prefix("x")
    return table.assign(y=rng.permutation(row_count) % 2)


def run_analysis(table, recipe="default", roles=None, **changes):
    cohort, _ = make_cohort(table, roles or Roles("y"))
    return run_prognosis(cohort, replace(RECIPES[recipe], **{"repeats": 1} | changes))


@pytest.fixture
def run_command(jitai, tmp_path):
    """Return a function that runs `jitai prognosis` on a frame or a file, writing to `out`."""

    def run(table, options="", outcome="y"):
        if isinstance(table, pd.DataFrame):
            table.to_csv(tmp_path / "people.csv", index=False)
            table = tmp_path / "people.csv"
        fixed_arguments = ["--outcome", outcome, "--out", "out", "--jobs", 1, "--repeats", 1]
        return jitai("prognosis", table, *fixed_arguments, *options.split())

    return run


def read_estimates():
    table = pd.read_csv("out/performance.csv")
    assert list(table) == ["model", "resampling", "metric", "estimate", "low", "high"]
    return table.set_index(["model", "resampling", "metric"])["estimate"]


@pytest.fixture
def read_report(browser, tmp_path):
    """Return a function that reads the report's text once all charts render without error."""

    def read():
        page, errors = browser.new_page(), []
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "out/report.html").as_uri())
        page.wait_for_function(
            "[...document.querySelectorAll('.plotly-graph-div')].every(c => c.querySelector('svg'))"
        )
        text, bold_count = page.inner_text("body"), page.locator("b").count()
        page.close()
        assert (errors, bold_count) == ([], 0)
        return text

    return read


def test_the_default_recipe_finds_a_real_predictor_and_reports_it(run_command, read_report):
    result = run_command(make_prognosis_table())
    assert "beats chance" in result.out
    assert "Flagged" not in result.err
    for model in ("logistic", "elastic_net", "random_forest"):
        assert 0.7 < read_estimates()[model, "repeated_cv", "auc"] < 0.92
    assert pd.read_csv("out/predictors.csv")["predictor"].tolist() == ["craving", "site", "age"]
    assert "Decision curves" in read_report()


def test_cross_validation_agrees_with_scikit_learns_pipeline():
    table = create_noise_table().assign(x0=lambda t: t.x0 + t.y)
    analysis = run_analysis(table, models=("logistic",))
    folds = resampling.make_repeated_folds(analysis.cohort, 1, 0)
    model = make_pipeline(StandardScaler(), LogisticRegression())
    aucs = cross_val_score(model, table.drop(columns="y"), table.y, cv=folds, scoring="roc_auc")
    half_width = stats.t.ppf(0.975, 9) * np.sqrt((1 / 10 + 1 / 9) * aucs.var(ddof=1))
    actual = analysis.scores["logistic"]
    assert (actual.value, actual.low) == pytest.approx((aucs.mean(), aucs.mean() - half_width))


def test_a_continuous_outcome_gets_rmse_and_r_squared(run_command):
    table = create_noise_table(100, 3).assign(y=lambda t: 10 * t.x0 + 10 * t.x2).drop(columns="x2")
    assert (
        run_command(table, "--resampling repeated_cv,bootstrap,holdout --bootstraps 3").status == 0
    )
    folds = resampling.make_repeated_folds(make_cohort(table, Roles("y"))[0], 1, 0)
    scoring = "neg_mean_squared_error"
    error = -cross_val_score(
        LinearRegression(), table[["x0", "x1"]], table.y, cv=folds, scoring=scoring
    ).mean()
    assert read_estimates()["linear", "repeated_cv", "rmse"] == pytest.approx(error**0.5)
    assert read_estimates()["linear", "repeated_cv", "r2"] == pytest.approx(
        1 - error / table.y.var(ddof=0)
    )
    assert read_estimates()["elastic_net", "repeated_cv", "r2"] > 0.3


@pytest.mark.parametrize("recipe", ["default", "lasso", "screening", "explained"])
def test_noise_scores_at_chance(recipe):
    table = create_noise_table(400 if recipe == "screening" else 60, 30)
    analysis = run_analysis(table, recipe, permutations=9 * (recipe == "lasso"), settings=2)
    assert not analysis.flagged
    assert not analysis.selected_model.is_above_chance
    for model, auc in analysis.scores.items():
        assert auc.low <= 0.5 <= auc.high
        assert not analysis.select_model([model]).is_above_chance


def test_high_auc_on_a_small_noise_holdout_is_not_above_chance():
    options = {"models": ("logistic",), "resamplings": ("holdout",)}
    small_sample_analysis = run_analysis(create_noise_table(24, 3, seed=9), **options)
    assert small_sample_analysis.scores["logistic"].low > 0.5
    assert not small_sample_analysis.prognosis.card.beats_chance
    assert run_analysis(make_prognosis_table(), **options).prognosis.card.beats_chance


def test_optimism_correction_inflates_a_forest_on_noise_and_warns(run_command):
    options = "--recipe resampling --models logistic,random_forest --bootstraps 10"
    run_command(create_noise_table(150, 4), options)
    assert read_estimates().xs("auc", level="metric").between(0.35, 0.62).all()
    assert set(read_estimates()["random_forest"].index.unique(0)) == {"repeated_cv", "bootstrap"}

    result = run_command(create_noise_table(150, 4), f"{options} --resampling optimism_corrected")
    assert read_estimates()["random_forest", "optimism_corrected (inflated)", "auc"] > 0.8
    assert read_estimates()["logistic", "optimism_corrected", "auc"] < 0.62
    assert "random_forest are inflated" in result.err
    assert "does not beat chance" in result.out


def test_optimism_correction_warns_on_a_wide_table(run_command):
    options = "--models logistic --resampling optimism_corrected --bootstraps 10"
    assert (
        "logistic are above the interval" in run_command(create_noise_table(150, 120), options).err
    )


def test_the_simplest_model_within_one_standard_error_is_chosen():
    best = {
        "random_forest": Estimate.from_standard_error(0.80, 0.03),
        "elastic_net": Estimate.from_standard_error(0.78, 0),
    }
    assert (
        select_by_one_standard_error(best | {"logistic": Estimate.from_standard_error(0.76, 0.1)})
        == "elastic_net"
    )


def test_selection_bias_correction_returns_the_best_noise_model_to_chance():
    cohort, rng = make_cohort(create_noise_table(100), Roles("y"))[0], np.random.default_rng(0)
    folds, uncorrected, corrected = resampling.make_repeated_folds(cohort, 1, 0, 5), [], []

    def fit_split(x, train, test):
        slopes = (cohort.outcome[train] - 0.5) @ x[train]
        return resampling.SplitResult(train, test, expit(x @ slopes / 50), None, None)

    for _ in range(60):
        tables = enumerate(rng.normal(size=(4, 100, 5)))
        results = {name: [fit_split(x, *fold) for fold in folds] for name, x in tables}
        performance = {
            name: estimate_cross_validated(cohort, split_results)
            for name, split_results in results.items()
        }
        choice = select_candidate(
            cohort, results, performance, lambda aucs: max(aucs, key=lambda n: aucs[n].value)
        )
        uncorrected.append(performance[choice.winner]["auc"].value)
        corrected.append(
            correct_for_selection(performance[choice.winner], 5, choice.optimism, 4)["auc"].value
        )
    assert np.mean(uncorrected) > 0.56
    assert np.mean(corrected) == pytest.approx(0.5, abs=0.025)


@pytest.mark.parametrize("resampling_name", ["repeated_cv", "holdout"])
def test_reported_and_stored_auc_is_corrected_for_selection_bias(
    run_command, tmp_path, resampling_name
):
    result = run_command(
        create_noise_table(), f"--models logistic,small_forest --resampling {resampling_name}"
    )
    metadata = json.loads((tmp_path / "out/prognosis.json").read_text())
    uncorrected, corrected = (
        read_estimates().sort_index()[metadata["model"], resampling_name],
        metadata["performance"]["auc"]["value"],
    )
    assert uncorrected["auc"] > uncorrected["auc_after_choice"] == pytest.approx(corrected)
    assert f"AUC {corrected:.3f}" in result.out


def test_clearly_best_model_gets_no_selection_bias_correction():
    table = create_noise_table(200, 2).assign(y=lambda t: t.x0.abs() > 0.7)
    analysis = run_analysis(table, models=("logistic", "small_forest"))
    assert analysis.selected_model.performance["auc"].value == analysis.scores["small_forest"].value


def test_held_out_rows_do_not_leak_into_training():
    table, split = (
        make_prognosis_table().join(create_noise_table(160).drop(columns="y")),
        (np.arange(120), np.arange(120, 160)),
    )
    altered_table = table.copy()
    altered_table.loc[121:, ["craving", "x0", "y"]] = [1e4, np.nan, "yes"]
    table.loc[120, "craving"] = altered_table.loc[120, "craving"] = np.nan
    models = ["elastic_net", "lasso", "small_forest", "logistic_top2"]
    before, after = (
        resampling.evaluate_splits(
            make_cohort(frame, Roles("y"))[0], [split], models, TrainingOptions()
        )
        for frame in (table, altered_table)
    )
    for model in models:
        assert before[model][0].predicted[120] == pytest.approx(after[model][0].predicted[120])


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_stored_chained_equations_impute_as_scikit_learns():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 1)) * [1, 20, 300] + rng.normal(size=(200, 3)) + [5, 0, -90]
    x[rng.random(x.shape) < 0.15] = np.nan
    x = x[~np.isnan(x).all(axis=1)]
    scaler = StandardScaler().fit(x)
    imputer = IterativeImputer(max_iter=4, initial_strategy="median")
    expected = scaler.inverse_transform(imputer.fit_transform(scaler.transform(x)))
    assert Preprocessing().fit_imputation(x, 0).impute(x) == pytest.approx(expected)


def test_near_constant_and_duplicated_predictors_are_filtered():
    table = create_noise_table(100).assign(
        rare=np.arange(100) < 3, twin=lambda t: t.x0 + 0.1 * t.x1
    )
    filtered_out = run_analysis(table, models=("logistic",)).filtered_out
    assert filtered_out in (["x0", "rare"], ["rare", "twin"])


def test_outlier_row_is_reported_and_does_not_trigger_the_correlation_filter():
    table = create_noise_table(100)
    table.iloc[0, :-1] = 999
    assert run_analysis(table, models=("logistic",)).filtered_out == []
    (note,) = make_cohort(table, Roles("y"))[1]
    assert note == "Check person 0, who is far from the rest in x0, x1, x2, x3, x4, x5."


def test_missing_outcomes_are_excluded_or_optionally_count_as_failures(run_command):
    table = create_noise_table().assign(
        y=lambda t: t.y.map({0: "relapsed", 1: "abstinent"}).mask(t.index < 9)
    )
    run_command(table, "--models logistic --positive Abstinent")
    assert len(pd.read_csv("out/predictions.csv")) == 71
    run_command(table, "--models logistic --positive Abstinent --missing-as-failure")
    assert pd.read_csv("out/predictions.csv")["observed"].tolist() == list(table.y == "abstinent")


def test_predictors_that_leak_the_outcome_are_flagged(run_command):
    table = create_noise_table()
    table = table.assign(
        worded=table.y.map({0: "stayed", 1: "left"}),
        days=table.x0 - 9 * table.y,
        only_if=table.x1.where(table.y == 1),
        coded=np.where(table.y, 2, np.where(table.x2 > 0, 1, 3)),
    )
    result = run_command(table, "--models logistic")
    assert re.findall(r"Flagged: (\w+)", result.err) == ["worded", "days", "only_if", "coded"]
    assert "excellent" not in result.out


def test_the_lasso_recipe_reads_freesurfer_and_gives_each_person_a_probability(
    run_command, read_report, tmp_path
):
    table, codes = create_noise_table(24, 12), [f"sub{n}" for n in range(24)]
    head_size = np.random.default_rng(2).uniform(1e6, 2e6, 24)
    volumes = (
        (table.drop(columns="y") + 20).assign(x0=table.x0 + 20 + 3 * table.y).mul(head_size, axis=0)
    )
    volumes = volumes.rename(columns={"x0": "3rd-Ventricle"}).assign(IntraCranialVol=head_size)
    volumes.set_axis(pd.Index(codes, name="lh.aparc.volume")).to_csv("lh.tsv", sep="\t")
    labels = pd.DataFrame({"code": codes, "y": table.y + 1, "bmi": table.x1, "drive": table.x0})
    labels[::-1].to_csv("labels.csv", index=False)
    options = "--labels labels.csv --scale-by IntraCranialVol --correlate drive --control bmi"
    result = run_command(tmp_path / "lh.tsv", f"--recipe lasso --permutations 19 {options}")
    assert "beats chance" in result.out
    assert read_estimates()["lasso", "permutation", "p_value"] == 0.05
    people = pd.read_csv("out/predictions.csv")
    assert people["participant"].tolist() == codes
    is_correct = (people["predicted"] > 0.5) == table.y
    assert read_estimates()["lasso", "leave_one_out", "sensitivity"] == pytest.approx(
        is_correct[table.y == 1].mean()
    )
    assert pd.read_csv("out/predictors.csv", index_col=0)["selected"]["3rd_ventricle"] == 1
    assert re.search(r"χ².*Partial r", read_report(), re.DOTALL)


def test_leave_one_out_is_unbiased_when_the_lasso_selects_nothing():
    table = pd.DataFrame({"x": np.arange(30) % 2, "y": np.arange(30) < 10})
    analysis = run_analysis(table, "lasso", permutations=0)
    assert set(resampling.average_out_of_fold(analysis.results["leave_one_out"]["lasso"])) == {0.5}
    assert analysis.scores["lasso"].value == 0.5


def test_partial_correlation_is_that_of_the_residuals():
    a, b, control = create_noise_table(50, 3).drop(columns="y").cumsum(axis=1).to_numpy().T
    residuals = [values - np.polyval(np.polyfit(control, values, 1), control) for values in (a, b)]
    assert compute_partial_correlation(a, b, control[:, None])[1] == pytest.approx(
        np.corrcoef(residuals)[0, 1]
    )
    assert compute_partial_correlation(a, b, np.zeros((50, 0)))[1:] == pytest.approx(
        tuple(stats.pearsonr(a, b))
    )


def test_the_screening_recipe_ranks_by_shap_and_compares_simpler_models(run_command, read_report):
    table = make_prognosis_table(300).assign(before=["well", "ill", None] * 100)
    run_command(
        table, "--recipe screening --settings 3 --transition before,y --compare craving,age"
    )
    people = pd.read_csv("out/predictions.csv").query("model == 'logistic_top2'")
    auc = roc_auc_score(people["observed"], people["predicted"])
    assert len(people) == 75
    assert read_estimates()["logistic_top2", "holdout", "auc"] == pytest.approx(auc)
    text = read_report()
    assert "splines on the first of: craving, site" in text
    assert "Transitions from before to y" in text


def test_shap_values_add_up_to_each_persons_log_odds():
    training = TrainingData(
        make_cohort(make_prognosis_table(), Roles("y"))[0], np.arange(160), TrainingOptions()
    )
    model = boosting.fit_xgboost(training)
    risk = model.predict(training.x)
    assert (
        np.ptp(np.log(risk / (1 - risk)) - model.compute_shap_values(training.x).sum(axis=1)) < 1e-4
    )


def test_splines_are_natural_cubics_with_fewer_knots_for_fewer_values():
    values = np.linspace(0, 10, 201)
    knots = select_knots(values)
    inside = values[(values >= knots[0]) & (values <= knots[-1])]
    curve = CubicSpline(knots, [3, -1, 4, 1, 5], bc_type="natural")(inside)
    basis = build_spline_basis(inside, knots)
    assert LinearRegression().fit(basis, curve).predict(basis) == pytest.approx(curve)
    assert [len(select_knots(np.arange(600) % count)) for count in (50, 5, 4, 2)] == [5, 4, 3, 0]


def test_delong_agrees_with_comparing_every_pair():
    table = create_noise_table().round(1)
    observed, first, second = (
        table.y.to_numpy(),
        (table.x0 + table.y).to_numpy(),
        table.x1.to_numpy(),
    )
    pairs = [np.sign(s[observed == 1, None] - s[observed == 0]) / 2 for s in (first, second)]
    differences = pairs[0] - pairs[1]
    se = np.sqrt(sum(differences.mean(axis).var(ddof=1) / 40 for axis in (0, 1)))
    assert estimate_auc_difference(observed, first, second).z_score == pytest.approx(
        differences.mean() / se
    )
    assert estimate_auc_difference(observed, first, first).p_value == 1
    paired = stats.ttest_rel((observed - first) ** 2, (observed - second) ** 2)
    assert estimate_brier_difference(observed, first, second).z_score == pytest.approx(
        paired.statistic
    )


def test_net_benefit_weights_false_positives_by_the_threshold_odds():
    assert compute_net_benefit([1, 1, 0, 0], [1, 0, 1, 1], 0.2) == pytest.approx(1 / 4 - 2 / 4 / 4)
    curve = compute_decision_curve([1, 0, 0, 0], [0.5, 0.5, 0.1, 0.1], [0.5])
    assert curve.iloc[0].tolist() == [0.5, 0, -0.5]


def test_the_explained_recipe_fits_at_the_earliest_week_that_predicts(
    run_command, read_report, tmp_path
):
    table = (
        make_prognosis_table(300)
        .assign(later=lambda t: t.craving + 1)
        .rename(columns={"craving": "urge_week2"})
    )
    options = "--recipe explained --known-from later=6,site=2 --explain 7"
    assert run_command(table, options).status == 0
    metadata = json.loads((tmp_path / "out/prognosis.json").read_text())
    assert [predictor["name"] for predictor in metadata["predictors"]] == [
        "urge_week2",
        "site",
        "age",
    ]
    assert re.search("fitted at week 2.*Person 7.*No fewer predictors", read_report(), re.DOTALL)


@pytest.mark.parametrize("model", ["logistic", "elastic_net", "lasso", "small_forest"])
def test_a_stored_prognosis_predicts_and_explains_from_json_and_arrays(model):
    table = make_prognosis_table()
    fitted = run_analysis(table, models=(model,), roles=Roles("y", weeks={"craving": 3})).prognosis
    metadata, arrays = fitted.dump()
    stored = Prognosis.load(metadata, deserialize_state(serialize_state(arrays)))
    assert stored.card == fitted.card
    assert (stored.card.beats_chance, stored.card.week) == (True, 3)
    assert (stored.predict(table) == fitted.predict(table)).all()
    assert {"craving", "site"} <= set(stored.missing({"site": "a new one"}))
    for person in table.head(8).to_dict("records"):
        explanation = explain(stored, person)
        person = {name: reading.value for name, reading in explanation.readings.items()}
        assert explanation.prediction == (explanation.probability > 0.5)
        assert explanation.similar.people == 30
        assert (
            stored.predict(pd.DataFrame([person | explanation.flip]))[0] > 0.5
        ) != explanation.prediction
        if explanation.ranges:
            table_within_ranges = table.assign(
                **{
                    name: value_range.labels[-1]
                    if value_range.labels
                    else min(value_range.high, 1e6)
                    for name, value_range in explanation.ranges.items()
                }
            )
            assert ((stored.predict(table_within_ranges) > 0.5) == explanation.prediction).all()


def test_a_stored_prognosis_scales_new_people_and_needs_the_columns_that_it_reads():
    relative_volumes, head_size = (
        create_noise_table().assign(x0=lambda t: t.x0 + t.y),
        np.linspace(1e6, 2e6, 80) ** 1.01,
    )
    volumes = (
        relative_volumes.drop(columns="y")
        .mul(head_size, axis=0)
        .assign(head=head_size, y=relative_volumes.y)
    )
    scaled = run_analysis(
        volumes, roles=Roles("y", scale_by="head"), models=("logistic",)
    ).prognosis
    stored = Prognosis.load(*scaled.dump())
    expected = run_analysis(relative_volumes, models=("logistic",)).prognosis.predict(
        relative_volumes
    )
    assert stored.predict(volumes) == pytest.approx(expected)
    with pytest.raises(ValueError, match="no column 'x0'"):
        stored.predict(volumes.rename(columns={"x0": "X0"}))


@pytest.mark.parametrize("model", ["logistic", "small_forest"])
def test_counterfactual_is_minimal_across_category_labels(model):
    table = make_prognosis_table().drop(columns="age")
    table = table.assign(y=table.y.mask(table.site == "west", "yes"))
    fitted = run_analysis(table, models=(model,)).prognosis
    sd, category_flip_count = fitted.reference.sd[0], 0
    cravings = np.linspace(table.craving.min(), table.craving.max(), 2000)
    sites = [*table.site.dropna().unique(), "Unknown"]
    candidate_grid = pd.MultiIndex.from_product(
        [cravings, sites], names=["craving", "site"]
    ).to_frame()
    is_predicted_positive = fitted.predict(candidate_grid) > 0.5
    for person in table.dropna().nsmallest(12, "craving").to_dict("records"):
        explanation = explain(fitted, person)
        flipping = [*candidate_grid[is_predicted_positive != explanation.prediction].to_numpy()]
        cravings, sites = np.transpose([*flipping, [*(person | explanation.flip).values()][:2]])
        distances = abs(cravings - person["craving"]) / sd + 2**0.5 * (sites != person["site"])
        assert explanation.flip_is_smallest
        assert distances[-1] == pytest.approx(distances[:-1].min(), abs=0.01)
        category_flip_count += "site" in explanation.flip
    assert category_flip_count


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (create_noise_table().assign(y=1), "", "only one class"),
        (create_noise_table(12), "", "Too few rows: 12"),
        (create_noise_table().assign(y=np.arange(80) < 3), "", "Too few rows in one class"),
        (create_noise_table(20), "--recipe screening", "Too few rows to hold a quarter out"),
        (
            create_noise_table()[["y"]].assign(a=1, b=None, c=[f"p{n}" for n in range(80)]),
            "",
            "no usable pre",
        ),
        (create_noise_table()[["y"]].assign(a=np.arange(80) < 1), "", "no usable predictor"),
        (
            create_noise_table(),
            "--known-from x0=3 --predictors x0 --week 2",
            "no usable predictor by week 2",
        ),
        (create_noise_table().assign(y=list("abcd") * 20), "", "must have two, or be a number"),
        (
            create_noise_table().assign(y=np.arange(80)),
            "--recipe lasso",
            "needs an outcome with two values",
        ),
        (create_noise_table().assign(participant=["a", "b"] * 40), "", "one row per person"),
        (
            create_noise_table().astype(object).replace({create_noise_table().x0[4]: "1.2.3"}),
            "",
            "line 6, column x0",
        ),
        (create_noise_table(), "--models elasticnet", "Did you mean 'elastic_net'"),
        (create_noise_table(), "--drop x9", "no column 'x9'"),
        (create_noise_table(), "--scale-by x0", "numbers above 0"),
        (
            create_noise_table().assign(y=["Good", "Poor"] * 40),
            "--missing-as-failure",
            "Which is the success",
        ),
        (create_noise_table(), "--positive 7", "is never '7'"),
        (create_noise_table(), "--recipe explained --explain nobody", "nobody called"),
    ],
)
def test_unusable_table_is_rejected_with_its_cause(run_command, tmp_path, table, options, message):
    result = run_command(table, options)
    assert result.status == 1
    assert message in result.err
    assert not (tmp_path / "out").exists()


def test_delong_matches_proc(shared_directory):
    table = pd.read_csv(shared_directory / "data/patients/asah.csv")
    poor = (table["outcome"] == "Poor").to_numpy()
    wfns, s100b, ndka = table[["wfns", "s100b", "ndka"]].to_numpy().T
    interval, test = estimate_auc(poor, ndka), estimate_auc_difference(poor, wfns, s100b)
    actual = [estimate_auc(poor, wfns).value, estimate_auc(poor, s100b).value]
    assert [
        *actual,
        interval.value,
        interval.low,
        interval.high,
        test.z_score,
        test.p_value,
    ] == pytest.approx(
        [0.8236789, 0.7313686, 0.6119580, 0.5012450, 0.7226710, 2.2089836, 0.0271758], abs=1e-7
    )


def test_net_benefit_matches_dcurves(shared_directory):
    people = pd.read_csv(shared_directory / "data/patients/dcurves.csv")
    expected = pd.read_csv(shared_directory / "data/patients/dcurves_net_benefit.csv")
    for variable, column in [("famhistory", "model"), ("all", "all")]:
        expected_rows = expected[expected["variable"] == variable]
        curve = compute_decision_curve(
            people["cancer"], people["famhistory"], expected_rows["threshold"]
        )
        assert curve[column].tolist() == pytest.approx(expected_rows["net_benefit"].tolist())


def test_help_dataset_auc_matches_the_published_value(run_command, shared_directory):
    directory = shared_directory / "data/patients"
    dropped = "id,link,dayslink,anysub,anysubstatus,daysanysub"
    run_command(directory / "help.csv", f"--drop {dropped} --models logistic", "linkstatus")
    assert read_estimates()["logistic", "repeated_cv", "auc"] == pytest.approx(0.745, abs=0.02)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_abide_scores_near_chance_as_with_scikit_learn(run_command, shared_directory):
    directory = shared_directory / "data/patients"
    options = f"--labels {directory}/abide_labels.csv --id FILE_ID --scale-by IntraCranialVol"
    run_command(directory / "abide_aseg.tsv", f"{options} --models lasso", "DX_GROUP")
    volumes = pd.read_csv(directory / "abide_aseg.tsv", sep="\t", index_col=0)
    volumes = volumes.div(volumes.pop("IntraCranialVol"), axis=0)
    group = pd.read_csv(directory / "abide_labels.csv", index_col=0)["DX_GROUP"][volumes.index]
    # The rows are sorted by site, so unshuffled folds would tune on held-out sites.
    shuffled = KFold(5, shuffle=True, random_state=0)
    model = make_pipeline(StandardScaler(), LassoCV(alphas=30, eps=0.01, tol=1e-3, cv=shuffled))
    folds = StratifiedKFold(10, shuffle=True, random_state=0).split(volumes, group)
    scoring = make_scorer(roc_auc_score)
    expected = cross_val_score(model, volumes, group, cv=folds, scoring=scoring).mean()
    actual = read_estimates()["lasso", "repeated_cv", "auc"]
    assert actual == pytest.approx(expected, abs=0.03)
    assert actual < 0.6
