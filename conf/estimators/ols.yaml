ols:
  _target_: simstudy.methods.regression.ols
