logistic:
  _target_: simstudy.methods.regression.logistic
