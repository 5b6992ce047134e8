# @package _global_
defaults:
  - /scenario: ordinal_table
  - _self_
description: Wrong scores keep a trend test's size, but cost power and bias the odds ratios.
estimators:
  integer: &test {_target_: simstudy.methods.ordinal.comparators.association_test, row_scores: integer}
  midrank: {<<: *test, row_scores: midrank}
  true_scores: {<<: *test, row_scores: score}
  estimated: {<<: *test, row_scores: estimated}
  lack_of_fit: {<<: *test, row_scores: score, test: g2}
scenario:
  n: 400
grid:
  pattern: [linear, stretched]
  margins: [even, uneven]
  beta: [0, 0.1, 0.2, 0.3]
replications: 500
measures: [bias, power]
figures:
  - {kind: sweep, x: beta, facet: [pattern, margins], measures: [bias, power]}
