_target_: simstudy.methods.regression.rare_class
