wald:
  _target_: simstudy.methods.principal.wald
  covariates: [x]
