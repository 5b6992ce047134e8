# @package _global_
description: >-
  Coverage with few people, few treated clusters or unequal variances: the intervals that fit gives by default,
  beside those of the plain sandwich. A refusal counts as a failed fit.
scenario:
  _target_: simstudy.methods.coverage_cases.small_sample
estimators:
  plain: {_target_: simstudy.methods.coverage_cases.plain_interval}
  # fit draws 1,000 resamples. Fewer are quicker, and give slightly narrower limits.
  default: {_target_: simstudy.methods.coverage_cases.default_interval, resamples: 100}
grid:
  case:
    - itt_20
    - ols_3_of_40
    - ols_1_of_60
    - logistic_3_of_40
    - cumulative_link_3_of_40
    - pi_weighting_3_of_40
    - er_joint_50
    - pi_joint_50
    - pi_weighting_50
    - pi_multiply_robust_50
    - pi_matching_50
    - ps_matching_unequal
replications: 1000
seed: 1
measures: [coverage]
