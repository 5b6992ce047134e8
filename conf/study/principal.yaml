# @package _global_
defaults:
  - /scenario: principal
  - /estimators: [er_joint, pi_weighting]
  - _self_
description: >-
  How the joint model and principal-score weighting estimate the CACE when the exclusion restriction,
  principal ignorability or normality fails: the 36 cells of Stuart & Jo's Tables 1-4.
grid:
  bimodal: [false, true]
  odds_ratio: [0.1, 0.5]
  pi_deviation: [0, 0.5, 1]
  nace: [-0.5, 0, 0.5]
common_random_numbers: [nace]
estimands: [cace]
replications: 1000
seed: 1
