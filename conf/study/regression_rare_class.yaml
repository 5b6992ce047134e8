# @package _global_
defaults:
  - /scenario: rare_class
  - _self_
description: A multinomial model with a rare class. Many fits have no estimate, and those that do are a selected few.
estimators:
  multinomial: {_target_: simstudy.methods.regression.multinomial, formula: y ~ x + d, train: train}
  separate_logit: {_target_: simstudy.methods.regression.comparators.separate_logit}
  ridge: {_target_: simstudy.methods.regression.comparators.ridge, formula: y ~ x + d, train: train}
grid:
  n: [100, 300, 1000]
  intercept: [0, -1.5, -3]
estimands: ["C:d", auc_hand_till, test_auc_hand_till]
replications: 300
measures: [mean_estimate, bias, coverage]
figures:
  - {kind: sweep, x: n, facet: intercept, measures: [failure_rate, bias, coverage], where: {estimand: "C:d"}}
