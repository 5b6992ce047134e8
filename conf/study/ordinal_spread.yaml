# @package _global_
defaults:
  - /scenario: ordinal_trial
  - _self_
description: A treatment that changes the spread of an ordinal outcome misleads the model with one common effect.
scenario:
  slope: 0
estimators:
  common: &probit
    _target_: simstudy.methods.ordinal.cumulative_link
    formula: y ~ treated
    treatment: treated
    link: probit
  category_specific: {<<: *probit, category_specific: [treated]}
  scale_by_arm: {<<: *probit, scale: [treated]}
  t_test: {_target_: simstudy.methods.ordinal.comparators.least_squares, formula: y ~ treated}
grid:
  shares: [skewed, even]
  effect: [0, 0.4]
  spread: [0.5, 1, 2]
common_random_numbers: [effect, spread]
estimands: [latent_ate, mean_score_ate, "category_ate[1]"]
replications: 600
figures:
  - {kind: sweep, x: spread, facet: estimand, measures: [bias, coverage], where: {shares: skewed, effect: 0}}
