# @package _global_
defaults:
  - /study/principal
  - /estimators/er_joint_unadjusted
  - _self_
description: >-
  Stuart & Jo's whole simulation study, with the odds ratio of 0.3 that they ran but did not print,
  compared with their Tables 1-4.
grid:
  odds_ratio: [0.1, 0.3, 0.5]
published: published/stuart_jo.csv
