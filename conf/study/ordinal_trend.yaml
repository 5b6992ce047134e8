# @package _global_
defaults:
  - /scenario: ordinal_table
  - _self_
description: The power of a trend test with one degree of freedom, when the trend is linear and when it is not.
estimators:
  trend_lr: &test {_target_: simstudy.methods.ordinal.comparators.association_test, test: lr}
  trend_wald: {<<: *test, test: wald}
  trend_cmh: {<<: *test, test: cmh}
  row_effects: {<<: *test, row_scores: estimated}
  g2_6_df: {<<: *test, test: g2_independence}
  lack_of_fit: {<<: *test, test: g2}
grid:
  pattern: [linear, u_shaped]
  n: [50, 200, 1404]
  beta: [0, 0.1, 0.2, 0.3]
replications: 400
measures: [power]
figures:
  - {kind: sweep, x: beta, facet: [pattern, n], measures: power}
