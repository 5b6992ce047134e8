cumulative_link:
  _target_: simstudy.methods.ordinal.cumulative_link
