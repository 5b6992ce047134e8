er_sensitivity:
  _target_: simstudy.methods.principal.er_sensitivity
  covariates: [x]
