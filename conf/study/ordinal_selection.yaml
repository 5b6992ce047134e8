# @package _global_
defaults:
  - /scenario: ordinal_survey
  - _self_
description: Post-stratification undoes selection on covariates. Nothing undoes selection on the outcome.
estimators:
  raw: {_target_: simstudy.methods.ordinal.comparators.survey_estimates, method: raw}
  adjusted: {_target_: simstudy.methods.ordinal.comparators.survey_estimates, method: adjusted}
  post_stratified: {_target_: simstudy.methods.ordinal.comparators.survey_estimates, method: post_stratified}
grid:
  selection: [none, age, covariates, outcome]
  strength: [0.5, 1]
  n: [400, 8000]
exclude:
  - {selection: none, strength: 0.5}
replications: 400
figures:
  - {kind: sweep, x: selection, facet: estimand, measures: [bias, coverage], where: {strength: 1}}
