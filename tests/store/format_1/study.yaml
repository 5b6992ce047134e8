name: old
scenario: {_target_: old_methods.scenario}
prepare: old_methods.design
estimators:
  average: {_target_: old_methods.average}
  jittered: {_target_: old_methods.jittered}
grid:
  n: [5, 8]
replications: 20
workers: 1
