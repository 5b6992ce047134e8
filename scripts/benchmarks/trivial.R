# The functions of simdesign_trivial.R, and an estimator that costs nothing.
generate <- function(mean = 0) list(data = rnorm(30, mean), truth = c(mean = mean))
analyse <- function(dat) c(estimate = mean(dat), se = sd(dat) / sqrt(30), df = 29)
first <- function(data) data$y[[1]]
