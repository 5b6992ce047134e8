# @package _global_
description: >-
  The power of two tests of mediation, for Fritz & MacKinnon's (2007) small, halfway, medium and large paths. To get
  their Table 3, solve it with parameter=n between=20,1000 measure=power target=0.8.
scenario: {_target_: simstudy.methods.examples.mediation.single_mediator, n: 100}
estimators:
  joint: {_target_: simstudy.methods.examples.mediation.joint}
  sobel: {_target_: simstudy.methods.examples.mediation.sobel}
grid:
  a: [0.14, 0.26, 0.39, 0.59]
  b: [0.14, 0.26, 0.39, 0.59]
replications: 2000
measures: [power]
