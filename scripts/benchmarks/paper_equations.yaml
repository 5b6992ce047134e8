scenario: {_target_: paper_equations.trial}
estimators:
  er_joint: {_target_: paper_equations.er_joint}
  pi_weighting: {_target_: paper_equations.pi_weighting}
grid:
  bimodal: [false, true]
  odds_ratio: [0.1, 0.5]
  pi_deviation: [0, 0.5, 1]
  nace: [-0.5, 0, 0.5]
estimands: [cace]
replications: 1000
workers: 2
