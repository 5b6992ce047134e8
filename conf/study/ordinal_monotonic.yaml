# @package _global_
defaults:
  - /scenario: ordinal_levels
  - _self_
description: An ordered predictor as a linear score, as a monotonic effect, or with a free effect for each level.
estimators:
  linear: {_target_: simstudy.methods.ordinal.comparators.level_effects, model: linear}
  free: {_target_: simstudy.methods.ordinal.comparators.level_effects, model: free}
  monotonic: {_target_: simstudy.methods.ordinal.comparators.monotonic_effects}
grid:
  shape: [even, jump, u_shaped]
  n: [200, 2000]
  rare_ends: [false, true]
  estimators.monotonic.concentration: [1, 2, 7]
estimands: ["effect[2]", "effect[4]", "effect[8]"]
replications: 30
figures:
  - {kind: sweep, x: shape, facet: estimand, measures: [rmse, coverage], where: {n: 2000, rare_ends: false}}
