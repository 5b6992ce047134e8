# @package _global_
defaults:
  - /scenario: grouped
  - _self_
description: Intervals for grouped data, with few groups and with a random slope that the model misses.
estimators:
  ols: {_target_: simstudy.methods.regression.ols, formula: y ~ v + x}
  ols_clustered: {_target_: simstudy.methods.regression.ols, formula: y ~ v + x, cluster: group}
  reml_t: &mixed {_target_: simstudy.methods.regression.random_intercept, formula: y ~ v + x, group: group}
  reml_z: {<<: *mixed, intervals: z}
  ml_z: {<<: *mixed, intervals: z, method: ml}
grid:
  groups: [6, 20, 50]
  group_variance: [0, 0.05, 0.4]
  slope_sd: [0, 0.5]
common_random_numbers: [group_variance, slope_sd]
estimands: [v, x, group_variance, zero_variance]
replications: 400
measures: [mean_estimate, bias, coverage]
figures:
  - {kind: sweep, x: groups, facet: [slope_sd, estimand], measures: coverage, where: {group_variance: 0.4, estimand: [v, x]}}
