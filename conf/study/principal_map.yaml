# @package _global_
defaults:
  - /scenario: principal
  - /estimators: [er_joint, pi_weighting]
  - _self_
description: >-
  Where the joint model and principal-score weighting can be trusted, over the whole space between and around
  Stuart & Jo's cells.
scenario:
  bimodal: true
ranges:
  n: {between: [100, 1000], scale: log}
  odds_ratio: {between: [0.1, 1.0]}
  pi_deviation: {between: [0.0, 1.0]}
  nace: {between: [-0.5, 0.5]}
  mode_distance: {between: [0.0, 3.0]}
points: 3000
replications: 10
estimands: [cace]
seed: 1
figures:
  - {kind: contour, measures: [coverage], x: pi_deviation, y: nace, facet: n}
  - {kind: best_map, x: pi_deviation, y: nace, facet: n}
