pi_weighting:
  _target_: simstudy.methods.principal.pi_weighting
  covariates: [x]
