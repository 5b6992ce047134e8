# @package _global_
defaults:
  - /scenario: ordinal_trial
  - _self_
description: >-
  What covariates buy with an ordinal outcome: they move the latent effect, and sharpen the effects on the mean
  score and on each category.
estimators:
  anova: &probit
    _target_: simstudy.methods.ordinal.cumulative_link
    formula: y ~ treated
    treatment: treated
    link: probit
    order: [1, 2, 3, 4, 5]  # so that an empty category is recorded
  ancova: {<<: *probit, formula: y ~ treated + x}
  at_mean_x: {<<: *probit, formula: y ~ treated + x, target: {x: 0}}
  least_squares: {_target_: simstudy.methods.ordinal.comparators.least_squares, formula: y ~ treated + x}
grid:
  n: [50, 350, 1000]
  effect: [0, 0.4]
  slope: [0, 0.7, 1.4]
common_random_numbers: [effect, slope]
estimands: [latent_ate, mean_score_ate, "category_ate[1]", "category_ate[5]"]
replications: 300
figures:
  - {kind: sweep, x: slope, facet: estimand, measures: [bias, empirical_se], where: {n: 350, effect: 0.4}}
