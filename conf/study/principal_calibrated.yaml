# @package _global_
defaults:
  - /estimators: [er_joint, wald, pi_weighting, pi_multiply_robust]
  - _self_
description: >-
  Which estimator of the CACE can be trusted in a trial like yours, as the exclusion restriction and principal
  ignorability fail? Give scenario.data=FILE, scenario.outcome=, scenario.assigned=, scenario.received= and
  scenario.covariates=[a,b]. Violations are in SDs of the outcome.
scenario:
  _target_: simstudy.methods.principal.calibrated
prepare: simstudy.methods.principal.calibrate
grid:
  pi_deviation: [-0.5, -0.25, 0, 0.25, 0.5]
  nace: [-0.5, -0.25, 0, 0.25, 0.5]
common_random_numbers: [pi_deviation, nace, data]
estimands: [cace]
replications: 500
figures:
  - kind: best_map
