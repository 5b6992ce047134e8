# @package _global_
defaults:
  - /scenario: confounded
  - _self_
description: Propensity-score matching with too few controls, with tied scores, and with a hidden confounder.
estimators:
  raw: {_target_: simstudy.methods.regression.comparators.regression_effect, formula: y ~ treated}
  regression: {_target_: simstudy.methods.regression.comparators.regression_effect, formula: y ~ treated + x1 + x2}
  matching: &scores {_target_: simstudy.methods.regression.ps_matching, outcome: y, treatment: treated, covariates: [x1, x2]}
  pairs: {<<: *scores, rule: matchit}
  pairs_ols_se: {<<: *scores, rule: matchit, standard_error: ols}
  weighting: {<<: *scores, _target_: simstudy.methods.regression.ps_weighting}
cells:
  - {intercept: -2, strength: 0.5}
  - {intercept: -0.5, strength: 1}
grid:
  hidden: [0, 0.5]
  modification: [0, 1]
  signs: [false, true]
common_random_numbers: [hidden, modification]
replications: 500
figures:
  - {kind: sweep, x: hidden, facet: [intercept, strength], measures: [bias, coverage], where: {modification: 0, signs: false}}
