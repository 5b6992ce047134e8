pi_sensitivity:
  _target_: simstudy.methods.principal.pi_sensitivity
  covariates: [x]
