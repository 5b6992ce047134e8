description: Does trimming help to estimate a centre when the tails are heavy?
scenario:
  _target_: "my_methods.R::heavy_tails"  # my_methods.R lies beside this file
estimators:
  mean: {_target_: "my_methods.R::trimmed_mean", trim: 0}
  trimmed: {_target_: "my_methods.R::trimmed_mean", trim: 0.2}
grid:
  n: [20, 100]
  tail_df: [3, 5, 30]
replications: 1000
seed: 1
