per_protocol:
  _target_: simstudy.methods.principal.per_protocol
  covariates: [x]
