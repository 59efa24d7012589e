"""WCLS (Boruvka et al. 2018) and EMEE (Qian et al. 2021), with corrected sandwich variances."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from scipy import special

from jitai_models.state import Array

MAX_NEWTON_STEPS = 100
MAX_CONDITION_NUMBER = 1e10


class EstimationError(ValueError):
    """The effect is not identifiable from the data. The message states the cause."""


@dataclass(frozen=True)
class TrialData:
    """The available decision points whose proximal outcome is known.

    `controls` and `moderators` have shape (points, terms), without an intercept. The other arrays
    have shape (points,). `probability` is the randomisation probability, and `numerator` is the
    reference probability that centres the treatment and stabilises the weights.
    """

    participant: Array
    outcome: Array
    treatment: Array
    probability: Array
    controls: Array
    moderators: Array
    numerator: float
    weight: Array | float = 1.0


@dataclass(frozen=True)
class EffectInterval:
    """An effect estimate with its standard error, 95% interval and two-sided p-value."""

    estimate: float
    se: float
    low: float
    high: float
    p: float


@dataclass(frozen=True)
class EffectFit:
    """The effect's coefficients (the intercept, then one per moderator) and their covariance."""

    coefficients: Array
    covariance: Array
    uncorrected_covariance: Array
    df: int

    def estimate_contrast(self, contrast: Array) -> EffectInterval:
        """Estimate the linear combination `contrast` of the coefficients, with a 95% t interval."""
        estimate = float(contrast @ self.coefficients)
        se = float(np.sqrt(contrast @ self.covariance @ contrast))
        margin = se * float(get_critical_value(self.df))
        p = 2 * float(special.stdtr(self.df, -abs(estimate) / se)) if se else float(not estimate)
        return EffectInterval(estimate, se, estimate - margin, estimate + margin, p)

    def estimate_terms(self) -> list[EffectInterval]:
        """Estimate each coefficient, with a 95% t interval."""
        return [self.estimate_contrast(row) for row in np.eye(len(self.coefficients))]


@dataclass(frozen=True)
class _EstimatingEquations:
    """Estimating equations, whose solution satisfies `instruments.T @ residuals = 0`.

    `slopes` is the negative derivative of each residual through the fitted mean only, which gives
    the leverage. `full_slopes` is the negative total derivative of each residual.
    """

    instruments: Array
    residuals: Array
    slopes: Array
    full_slopes: Array

    def compute_bread(self) -> Array:
        return self.instruments.T @ self.full_slopes


def get_critical_value(df: int | Array) -> Array:
    """Return the two-sided 5% critical value of Student's t with `df` degrees of freedom."""
    return np.asarray(special.stdtrit(df, 0.975))


def fit_wcls(trial: TrialData) -> EffectFit:
    """Estimate the effect as a mean difference, by weighted and centred least squares (WCLS).

    Raises:
        EstimationError: The effect is not identifiable from `trial`.
    """
    if np.ptp(trial.outcome) == 0:
        raise EstimationError("the outcome is the same at every decision point")
    return _fit_effect(
        replace(trial, outcome=standardise_columns(trial.outcome)),
        _build_wcls_equations,
        trial.outcome.std(),
    )


def fit_emee(trial: TrialData) -> EffectFit:
    """Estimate the marginal excursion effect (EMEE) on a binary outcome, as a log risk ratio.

    Raises:
        EstimationError: The effect is not identifiable from `trial`.
    """
    for arm, name in enumerate(["without", "with"]):
        if not trial.outcome[trial.treatment == arm].any():
            raise EstimationError(f"the outcome never occurred {name} treatment")
    if trial.outcome.all():
        raise EstimationError("the outcome is the same at every decision point")
    return _fit_effect(trial, _build_emee_equations)


def standardise_columns(columns: Array) -> Array:
    """Return the z-scores of each column. A constant column becomes 0."""
    sd = columns.std(axis=0)
    return np.asarray((columns - columns.mean(axis=0)) / np.where(sd > 0, sd, 1))


def _build_wcls_equations(trial: TrialData, theta: Array) -> _EstimatingEquations:
    design = _build_design(trial, trial.treatment - trial.numerator)
    return _EstimatingEquations(
        _build_instruments(trial), trial.outcome - design @ theta, design, design
    )


def _build_emee_equations(trial: TrialData, theta: Array) -> _EstimatingEquations:
    """Build residuals as the outcome with the treatment effect removed, minus the baseline."""
    design, control_count = _build_design(trial, trial.treatment), trial.controls.shape[1]
    baseline = trial.outcome.mean() * np.exp(design[:, :control_count] @ theta[:control_count])
    untreated = trial.outcome * np.exp(-design[:, control_count:] @ theta[control_count:])
    slopes = baseline[:, None] * design
    full_slopes = np.hstack(
        [slopes[:, :control_count], untreated[:, None] * design[:, control_count:]]
    )
    return _EstimatingEquations(
        _build_instruments(trial), untreated - baseline, slopes, full_slopes
    )


def _build_design(trial: TrialData, treatment: Array) -> Array:
    return np.hstack([trial.controls, treatment[:, None] * trial.moderators])


def _build_instruments(trial: TrialData) -> Array:
    numerator, probability = trial.numerator, trial.probability
    weight = np.where(trial.treatment, numerator / probability, (1 - numerator) / (1 - probability))
    design = _build_design(trial, trial.treatment - numerator)
    return np.asarray((weight * trial.weight)[:, None] * design)


def _fit_effect(
    trial: TrialData,
    build_equations: Callable[[TrialData, Array], _EstimatingEquations],
    outcome_scale: float = 1.0,
) -> EffectFit:
    """Solve the equations on standardised columns, so that the fit is invariant to their units."""
    ones = np.ones((len(trial.outcome), 1))
    scaled = replace(
        trial,
        controls=np.hstack([ones, standardise_columns(trial.controls)]),
        moderators=np.hstack([ones, standardise_columns(trial.moderators)]),
    )
    control_count = scaled.controls.shape[1]
    term_count = scaled.controls.shape[1] + scaled.moderators.shape[1]
    participant_count = len(np.unique(trial.participant))
    if participant_count <= term_count:
        raise EstimationError(
            f"a model with {term_count} terms needs at least {term_count + 1} participants "
            f"with a known outcome, not {participant_count}"
        )
    theta = _solve_by_newton(lambda theta: build_equations(scaled, theta), term_count)
    unscaling = _build_unscaling_matrix(trial.moderators) * outcome_scale
    solution = build_equations(scaled, theta)
    if np.allclose(solution.residuals, 0):
        raise EstimationError("the terms predict every outcome exactly")
    corrected, uncorrected = (
        influence[:, control_count:] @ unscaling.T
        for influence in _compute_influences(solution, trial.participant)
    )
    return EffectFit(
        unscaling @ theta[control_count:],
        corrected.T @ corrected,
        uncorrected.T @ uncorrected,
        participant_count - term_count,
    )


def _build_unscaling_matrix(moderators: Array) -> Array:
    unscaling = np.diag([1.0, *(1 / moderators.std(axis=0))])
    unscaling[0, 1:] = -moderators.mean(axis=0) / moderators.std(axis=0)
    return unscaling


def _solve_by_newton(
    evaluate_equations: Callable[[Array], _EstimatingEquations], term_count: int
) -> Array:
    theta = np.zeros(term_count)
    for _ in range(MAX_NEWTON_STEPS):
        equations = evaluate_equations(theta)
        step = _solve_linear_system(
            equations.compute_bread(), equations.instruments.T @ equations.residuals
        )
        step_size = np.abs(step).max()
        if step_size < 1e-9:
            return np.asarray(theta + step)
        # A full step can overshoot on the log scale. A linear model converges in one full step.
        theta = theta + (
            step if equations.slopes is equations.full_slopes else step / max(1.0, step_size)
        )
    raise EstimationError("the estimate doesn't converge: there are too few events for these terms")


def _compute_influences(equations: _EstimatingEquations, participant: Array) -> tuple[Array, Array]:
    """Return each participant's influence, with and without the Mancl-DeRouen correction.

    By the Woodbury identity, inflating a participant's residuals by their leverage is equivalent to
    subtracting their term from the bread matrix, which avoids a (points, points) matrix.
    """
    order = np.argsort(participant, kind="stable")
    groups = np.split(order, np.unique(participant[order], return_index=True)[1][1:])
    scores = np.array(
        [equations.instruments[rows].T @ equations.residuals[rows] for rows in groups]
    )
    bread_terms = np.array(
        [equations.instruments[rows].T @ equations.slopes[rows] for rows in groups]
    )
    bread = equations.compute_bread()
    return _solve_linear_system(bread - bread_terms, scores[..., None])[
        ..., 0
    ], _solve_linear_system(bread, scores.T).T


def _solve_linear_system(matrix: Array, values: Array) -> Array:
    if not np.isfinite(matrix).all() or np.max(np.linalg.cond(matrix)) > MAX_CONDITION_NUMBER:
        raise EstimationError(
            "a term depends on a single participant, on one arm, or on too few events"
        )
    return np.asarray(np.linalg.solve(matrix, values))
