name: old
replications: 20
seed: 1
level: 0.95
modules: ..
blas_threads: 1
scenario:
  _target_: old_methods.scenario
prepare: old_methods.design
estimators:
  average:
    _target_: old_methods.average
  jittered:
    _target_: old_methods.jittered
grid:
  'n':
  - 5
  - 8
