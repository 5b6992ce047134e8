_target_: simstudy.methods.regression.grouped
