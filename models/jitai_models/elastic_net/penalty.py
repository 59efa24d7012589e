"""glmnet's elastic-net penalty, for several folds at once."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from jitai_models.elastic_net.arrays import Floats
from jitai_models.elastic_net.design import StandardisedDesign

# Tiny ridge penalties keep the optimum finite: the first when a fold has a single class, the
# second when unpenalised columns separate the classes.
MIN_RIDGE = 1e-10
UNPENALISED_RIDGE = 1e-6
# An L1 weight that exceeds any gradient. Unlike infinity, it can be multiplied by zero.
EXCLUSION_PENALTY = 1e100


@dataclass(frozen=True)
class ElasticNetPenalty:
    """`l1 * |coef| + l2 * coef**2 / 2`, summed over terms. Both are (folds, terms)."""

    l1: Floats
    l2: Floats

    def __call__(self, coef: Floats) -> Floats:
        return np.asarray(np.vecdot(self.l1, np.abs(coef)) + np.vecdot(self.l2, coef**2) / 2)


@dataclass(frozen=True)
class PenaltyScale:
    """Each term's penalty per unit of lambda. All arrays have shape (folds, terms)."""

    l1: Floats
    l2: Floats
    barrier: Floats  # holds a column at zero in a fold where it is constant
    base_ridge: Floats  # independent of lambda

    @classmethod
    def build(
        cls, design: StandardisedDesign, weights: Floats, factor: Floats, standardize: bool
    ) -> Self:
        """Build from training `weights` (folds, rows) and the penalty `factor` (columns,).

        Scaling a column is equivalent to scaling its penalty, so all folds share one design
        although each is standardised by its own training rows.
        """
        sd = design.compute_fold_sds(weights)
        unit = sd if standardize else 1 / design.scale
        relative_factor = factor[design.varying] / (factor.mean() or 1.0)
        l1, l2, barrier, base_ridge = np.zeros((4, len(weights), design.signed.shape[1]))
        l1[:, 1:] = relative_factor * unit
        l2[:, 1:] = relative_factor * unit**2
        barrier[:, 1:] = EXCLUSION_PENALTY * (sd == 0)
        base_ridge[:, 1:] = UNPENALISED_RIDGE * (relative_factor == 0)
        return cls(l1, l2, barrier, base_ridge + MIN_RIDGE)

    def build_penalty(self, l1_ratio: float, strength: float) -> ElasticNetPenalty:
        """Return the penalty for `l1_ratio` and lambda `strength`."""
        return ElasticNetPenalty(
            strength * l1_ratio * self.l1 + self.barrier,
            strength * (1 - l1_ratio) * self.l2 + self.base_ridge,
        )

    def build_null_penalty(self) -> ElasticNetPenalty:
        """Return the penalty that leaves only the unpenalised terms in the model."""
        return ElasticNetPenalty(EXCLUSION_PENALTY * (self.l1 > 0) + self.barrier, self.base_ridge)
