# @package _global_
description: The size, power, expected sample size and bias of a trial that may stop half way.
scenario: {_target_: simstudy.methods.examples.two_stage.outcomes}
estimators:
  fixed: {_target_: simstudy.methods.examples.two_stage.fixed}
  pocock: {_target_: simstudy.methods.examples.two_stage.pocock}
grid:
  effect: [0, 0.1, 0.2, 0.3, 0.4, 0.5]
replications: 10000
measures: [size, power, n, stopped_early, bias, coverage]
figures:
  - {kind: power}
  - {kind: sweep, measures: bias, given: stopped_early, x: effect, where: {estimator: pocock}}
