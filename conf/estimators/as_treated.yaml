as_treated:
  _target_: simstudy.methods.principal.as_treated
  covariates: [x]
