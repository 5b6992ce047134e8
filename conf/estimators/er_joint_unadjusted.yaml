# X predicts compliance but is left out of the outcome model, as in Stuart & Jo's Table 1.
er_joint_unadjusted:
  _target_: simstudy.methods.principal.er_joint
  covariates: [x]
  adjust_outcome: false
