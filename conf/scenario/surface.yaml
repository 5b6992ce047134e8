_target_: simstudy.methods.regression.surface
