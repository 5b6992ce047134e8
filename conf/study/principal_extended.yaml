# @package _global_
defaults:
  - /scenario: principal
  - /estimators: [er_joint, wald, pi_weighting, pi_joint, pi_matching, pi_multiply_robust, itt, as_treated, per_protocol]
  - _self_
description: >-
  Every estimator of the CACE, when the errors are not normal and when each identifying assumption fails. Is the
  joint model's gain over instrumental variables worth its assumption of normality?
scenario:
  complier_slope: 0.5
  never_taker_slope: 0.5
cells:
  - {pi_deviation: 0, nace: 0}
  - {pi_deviation: 1, nace: 0}
  - {pi_deviation: 0, nace: 0.5}
grid:
  odds_ratio: [0.1, 0.5]
  errors: [normal, skewed, heavy_tailed]
common_random_numbers: [pi_deviation, nace, errors]
estimands: [cace]
replications: 1000
figures:
  - {kind: heat_map, measures: rmse}
