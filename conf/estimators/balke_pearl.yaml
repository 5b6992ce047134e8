balke_pearl:
  _target_: simstudy.methods.principal.balke_pearl
