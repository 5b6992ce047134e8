_target_: simstudy.methods.ordinal.ordinal_table
