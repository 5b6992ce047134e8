# @package _global_
description: Benjamini-Hochberg, Bonferroni and the lasso, when 5 of 20 coefficients are not 0.
prepare: {_target_: simstudy.methods.examples.sparse.design}
scenario: {_target_: simstudy.methods.examples.sparse.sparse}
estimators:
  bonferroni: {_target_: simstudy.methods.examples.sparse.bonferroni}
  benjamini_hochberg: {_target_: simstudy.methods.examples.sparse.benjamini_hochberg}
  lasso: {_target_: simstudy.methods.examples.sparse.lasso}
  refitted_lasso: {_target_: simstudy.methods.examples.sparse.refitted_lasso}
grid:
  correlation: [0, 0.5]
  effect: [0.2, 0.3, 0.5]
measures: [fdr, fwer, true_positive_rate, exact_selection, mse, coverage]
figures:
  - {kind: sweep, x: effect, measures: [fdr, true_positive_rate]}
