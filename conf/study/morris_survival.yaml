# @package _global_
description: >-
  Exponential, Weibull and Cox models of survival, compared with Morris, White & Crowther's (2019) results.
  It needs R with the survival package.
scenario: {_target_: "r/survival.R::trial"}
estimators:
  exponential: {_target_: "r/survival.R::exponential"}
  weibull: {_target_: "r/survival.R::weibull"}
  cox: {_target_: "r/survival.R::cox"}
grid:
  gamma: [1, 1.5]
replications: 1600
published: published/morris_survival.csv
