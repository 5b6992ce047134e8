multinomial:
  _target_: simstudy.methods.regression.multinomial
