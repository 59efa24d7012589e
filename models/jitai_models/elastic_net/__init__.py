"""Elastic-net logistic regression, tuned by cross-validation, with glmnet's parameterisation."""

from jitai_models.elastic_net.estimator import LogisticElasticNetCV

__all__ = ["LogisticElasticNetCV"]
