itt:
  _target_: simstudy.methods.principal.itt
  covariates: [x]
