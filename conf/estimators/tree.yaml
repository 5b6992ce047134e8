tree:
  _target_: simstudy.methods.regression.tree
