pi_multiply_robust:
  _target_: simstudy.methods.principal.pi_multiply_robust
  covariates: [x]
