linear_by_linear:
  _target_: simstudy.methods.ordinal.linear_by_linear
