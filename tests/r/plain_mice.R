# Three figures of van Buuren's tables, from mice's own imputation functions and without simstudy.
# Usage: Rscript plain_mice.R REPLICATIONS
replications <- as.integer(commandArgs(TRUE))
set.seed(1)

once <- function(missing, impute, n = 50, m = 5) {
  x <- round(rnorm(n, 5, 3), 1)
  data <- cbind(x = x, y = round(5.49 - 0.29 * x + rnorm(n, 0, 0.86), 1))
  seen <- runif(n) >= 0.5
  fits <- replicate(m, {
    data[!seen, missing] <- impute(data[, missing], seen, data[, colnames(data) != missing, drop = FALSE])
    fit <- .lm.fit(cbind(1, data[, "x"]), data[, "y"])
    c(fit$coefficients[[2]], sum(fit$residuals^2) / (n - 2) * chol2inv(fit$qr)[2, 2])
  })
  pooled <- mice::pool.scalar(fits[1, ], fits[2, ], n = n, k = 2)
  c(bias = pooled$qbar + 0.29, interval_width = 2 * qt(0.975, pooled$df) * sqrt(pooled$t))
}

figure <- function(missing, estimator, measure, impute) {
  values <- replicate(replications, once(missing, impute)[[measure]])
  data.frame(missing, estimator, measure, value = mean(values), mcse = sd(values) / sqrt(replications))
}

write.csv(row.names = FALSE, rbind(
  figure("x", "norm_nob", "bias", mice::mice.impute.norm.nob),
  figure("y", "norm_nob", "interval_width", mice::mice.impute.norm.nob),
  figure("y", "norm_boot", "interval_width", mice::mice.impute.norm.boot)
))
