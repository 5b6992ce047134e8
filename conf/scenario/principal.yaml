_target_: simstudy.methods.principal.principal
