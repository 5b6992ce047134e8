# @package _global_
description: >-
  The sizes of four tests that several groups have equal means, at three levels, compared with part of
  Brown & Forsythe's (1974) Table 1.
scenario: {_target_: simstudy.methods.examples.equal_means.normal_groups, shift: 0}
estimators:
  anova: {_target_: simstudy.methods.examples.equal_means.anova}
  brown_forsythe: {_target_: simstudy.methods.examples.equal_means.brown_forsythe}
  welch: {_target_: simstudy.methods.examples.equal_means.welch}
  james: {_target_: simstudy.methods.examples.equal_means.james}
cells:
  - {sizes: [4, 4, 4, 4], sds: [1, 1, 1, 1]}
  - {sizes: [4, 4, 4, 4], sds: [1, 2, 2, 3]}
  - {sizes: [4, 8, 10, 12], sds: [1, 1, 1, 1]}
  - {sizes: [4, 8, 10, 12], sds: [1, 2, 2, 3]}
  - {sizes: [4, 8, 10, 12], sds: [3, 2, 2, 1]}
  - {sizes: [11, 11, 11, 11], sds: [1, 1, 1, 1]}
  - {sizes: [11, 11, 11, 11], sds: [1, 2, 2, 3]}
  - {sizes: [11, 16, 16, 21], sds: [1, 1, 1, 1]}
  - {sizes: [11, 16, 16, 21], sds: [3, 2, 2, 1]}
  - {sizes: [11, 16, 16, 21], sds: [1, 2, 2, 3]}
  - {sizes: [4, 4, 4, 4, 4, 4], sds: [1, 1, 1, 1, 1, 1]}
replications: 10000
published: published/brown_forsythe.csv
figures:
  - {kind: p_values}
