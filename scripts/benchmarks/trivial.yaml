# The study of simdesign_trivial.R.
scenario: {_target_: own_code.normal_mean}
estimators: {t: {_target_: own_code.t_interval}}
grid: {mean: [0, 0.2, 0.5, 1]}
replications: 25000
workers: 2
