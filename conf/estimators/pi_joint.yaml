pi_joint:
  _target_: simstudy.methods.principal.pi_joint
  covariates: [x]
