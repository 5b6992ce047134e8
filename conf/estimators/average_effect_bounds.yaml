average_effect_bounds:
  _target_: simstudy.methods.principal.average_effect_bounds
