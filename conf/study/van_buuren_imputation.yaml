# @package _global_
description: >-
  Four methods of multiple imputation and listwise deletion, compared with van Buuren's (2018) tables.
  It needs R with the mice package.
scenario: {_target_: "r/imputation.R::incomplete"}
estimators:
  norm_predict: {_target_: "r/imputation.R::imputed", method: norm.predict}
  norm_nob: {_target_: "r/imputation.R::imputed", method: norm.nob}
  norm: {_target_: "r/imputation.R::imputed", method: norm}
  norm_boot: {_target_: "r/imputation.R::imputed", method: norm.boot}
  listwise: {_target_: "r/imputation.R::listwise"}
grid:
  missing: [y, x]
published: published/van_buuren_imputation.csv
