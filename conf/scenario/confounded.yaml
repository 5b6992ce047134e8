_target_: simstudy.methods.regression.confounded
