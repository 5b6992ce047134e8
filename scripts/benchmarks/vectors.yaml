scenario: {_target_: own_code.many_means}
estimators: {t: {_target_: own_code.t_intervals}}
workers: 2
