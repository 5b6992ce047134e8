random_intercept:
  _target_: simstudy.methods.regression.random_intercept
