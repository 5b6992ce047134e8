cumulative_link_bayes:
  _target_: simstudy.methods.ordinal.cumulative_link_bayes
