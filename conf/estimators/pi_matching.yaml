pi_matching:
  _target_: simstudy.methods.principal.pi_matching
  covariates: [x]
