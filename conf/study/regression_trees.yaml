# @package _global_
defaults:
  - /scenario: surface
  - _self_
description: Trees against linear models, when the true mean is a step and when it is a plane.
estimators:
  tree: &tree {_target_: simstudy.methods.regression.tree, formula: y ~ x1 + x2 + x3 + x4 + x5, train: train}
  cross_validated: {<<: *tree, cp: 0.001, folds: 5}
  ols: {<<: *tree, _target_: simstudy.methods.regression.ols}
  class_tree: &classes {<<: *tree, formula: label ~ x1 + x2 + x3 + x4 + x5}
  multinomial: {<<: *classes, _target_: simstudy.methods.regression.multinomial}
grid:
  shape: [step, plane]
  n: [100, 1000, 10000]
  estimators.tree.cp: [0.001, 0.01, 0.05]
estimands: [test_mse, test_accuracy, leaves, "root[x1]", "root[x2]", "root[x3]"]
replications: 30
measures: [mean_estimate]
figures:
  - {kind: sweep, x: n, facet: shape, measures: mean_estimate, where: {estimand: test_mse}}
