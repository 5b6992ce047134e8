scenario: {_target_: "trivial.R::generate"}
estimators: {t: {_target_: "trivial.R::analyse"}}
grid: {mean: [0, 0.2, 0.5, 1]}
workers: 2
