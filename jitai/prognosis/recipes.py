"""Recipes: named configurations of the prognosis pipeline, one for each source paper."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from jitai.core.errors import InputError
from jitai.tables.error_messages import format_suggestion
from jitai_models.metrics import count_minority_class
from jitai_models.prognosis.catalogue import PROGNOSIS_MODELS
from jitai_models.prognosis.cohort import PrognosisCohort
from jitai_models.prognosis.preprocessing import Preprocessing
from jitai_models.prognosis.training import TrainingOptions

REPEATED_CV, BOOTSTRAP, OPTIMISM_CORRECTED, HOLDOUT = (
    "repeated_cv",
    "bootstrap",
    "optimism_corrected",
    "holdout",
)
LEAVE_ONE_OUT, OPTIMISM_INFLATED = "leave_one_out", "optimism_corrected (inflated)"
RESAMPLINGS = (REPEATED_CV, HOLDOUT, BOOTSTRAP, OPTIMISM_CORRECTED)
# A quarter of each class is held out, and a confidence interval needs at least three of each.
MIN_HOLDOUT_CLASS_SIZE = 12


@dataclass(frozen=True)
class Recipe:
    """The models, resampling methods and preprocessing of a prognosis run."""

    name: str
    models: tuple[str, ...] = ("logistic", "elastic_net", "random_forest")
    resamplings: tuple[str, ...] = (REPEATED_CV,)
    # The model that the recipe-specific analyses describe. It requires a binary outcome.
    core: str | None = None
    # Whether to impute by chained equations instead of by medians.
    chained: bool = True
    # Whether to remove nearly constant and highly correlated predictors.
    filtered: bool = True
    repeats: int = 3
    bootstraps: int = 100
    permutations: int = 0
    # The number of XGBoost hyperparameter settings to try.
    settings: int = 1
    # Whether to apply the optimism-corrected bootstrap to trees, whose scores it inflates.
    inflated: bool = False
    # Use only the predictors known by this week. If None, `explained` searches for the earliest
    # predictive week, and the other recipes use all predictors.
    week: int | None = None
    # The AUC that a week must reach, besides beating chance, for the outcome to be predictable.
    min_auc: float = 0.5
    seed: int = 0

    @property
    def training_options(self) -> TrainingOptions:
        """The preprocessing, hyperparameter search size and seed of each fit."""
        return TrainingOptions(
            Preprocessing(self.chained, self.filtered), self.settings, seed=self.seed
        )

    @property
    def selection_resampling(self) -> str:
        """The resampling method that selects the model and tests it against chance."""
        return REPEATED_CV if REPEATED_CV in self.resamplings else HOLDOUT


_MINIMAL_PREPROCESSING = Recipe("", chained=False, filtered=False)
RECIPES = {
    recipe.name: recipe
    for recipe in (
        Recipe("default"),
        Recipe("resampling", resamplings=(REPEATED_CV, BOOTSTRAP, OPTIMISM_CORRECTED), repeats=10),
        replace(
            _MINIMAL_PREPROCESSING,
            name="lasso",
            models=(),
            core="lasso",
            repeats=10,
            permutations=199,
        ),
        replace(
            _MINIMAL_PREPROCESSING,
            name="screening",
            models=("logistic_top10", "logistic_top2", "logistic_top1"),
            core="xgboost",
            resamplings=(HOLDOUT,),
            settings=30,
        ),
        replace(_MINIMAL_PREPROCESSING, name="explained", models=(), core="small_forest"),
    )
}


def find_recipe(name: str) -> Recipe:
    """Return the recipe called `name`, or raise InputError."""
    _check_names("recipe", [name], RECIPES)
    return RECIPES[name]


def resolve_recipe(recipe: Recipe, cohort: PrognosisCohort) -> Recipe:
    """Validate the recipe against `cohort`, and add its implied models and resamplings."""
    _check_names("model", recipe.models, PROGNOSIS_MODELS)
    _check_names("resampling", recipe.resamplings, RESAMPLINGS)
    regression_model = "logistic" if cohort.is_binary else "linear"
    requested_models = [*filter(None, [recipe.core]), *recipe.models]
    models = tuple(
        dict.fromkeys(
            regression_model if name in ("logistic", "linear") else name
            for name in requested_models
        )
    )
    if not cohort.is_binary:
        _check_continuous(recipe, models, cohort.outcome_name)
    default_resampling = RECIPES[recipe.name].selection_resampling
    resamplings = {*recipe.resamplings, *([default_resampling] if recipe.core else [])}
    if not resamplings & {REPEATED_CV, HOLDOUT}:
        resamplings.add(REPEATED_CV)
    if (
        HOLDOUT in resamplings
        and cohort.is_binary
        and count_minority_class(cohort.outcome) < MIN_HOLDOUT_CLASS_SIZE
    ):
        raise InputError(
            f"Too few rows to hold a quarter out: that needs {MIN_HOLDOUT_CLASS_SIZE} in each "
            "class. Try the default recipe."
        )
    ordered = tuple(name for name in RESAMPLINGS if name in resamplings)
    return replace(recipe, models=models, resamplings=ordered)


def _check_continuous(recipe: Recipe, models: Sequence[str], outcome: str) -> None:
    binary_only = [f"recipe {recipe.name!r}"] if recipe.core else []
    for subject in binary_only + [
        f"model {name!r}" for name in models if not PROGNOSIS_MODELS[name].supports_continuous
    ]:
        raise InputError(
            f"The {subject} needs an outcome with two values, and {outcome!r} has more."
        )


def _check_names(kind: str, names: Sequence[str], valid_names: Collection[str]) -> None:
    for name in names:
        if name not in valid_names:
            hint = format_suggestion(name, valid_names, list_prefix="Choose from")
            raise InputError(f"There is no {kind} {name!r}. {hint}")
