ps_matching:
  _target_: simstudy.methods.regression.ps_matching
