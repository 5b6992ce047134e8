er_joint:
  _target_: simstudy.methods.principal.er_joint
  covariates: [x]
