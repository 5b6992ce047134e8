# A regression in plain Python, at scattered points.
scenario: {_target_: own_code.line}
estimators: {robust: {_target_: own_code.robust_regression}}
ranges:
  n: {between: [100, 1000]}
  slope: {between: [0.0, 1.0]}
  skew: {between: [0.0, 1.0]}
points: 3000
replications: 10
workers: 2
