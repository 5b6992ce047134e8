ps_weighting:
  _target_: simstudy.methods.regression.ps_weighting
