# van Buuren, Flexible Imputation of Missing Data (2nd ed.), section 3.2.3: four ways to impute under a linear model.

# Each value of the variable named by `missing` is deleted with probability 0.5.
incomplete <- function(n = 50, missing = "y") {
  x <- round(rnorm(n, 5, 3), 1)
  data <- data.frame(x = x, y = round(5.49 - 0.29 * x + rnorm(n, 0, 0.86), 1))
  data[[missing]][runif(n) < 0.5] <- NA
  list(data = data, truth = c(slope = -0.29))
}

listwise <- function(data) {
  fit <- lm(y ~ x, data)
  list(estimate = coef(fit)[["x"]], se = sqrt(vcov(fit)["x", "x"]), df = fit$df.residual)
}

# Rubin's rules, with Barnard and Rubin's degrees of freedom. One incomplete variable needs only one iteration.
imputed <- function(data, method = "norm", m = 5) {
  imputations <- mice::mice(data, m = m, method = method, maxit = 1, printFlag = FALSE)
  fits <- sapply(seq_len(m), function(k) unlist(listwise(mice::complete(imputations, k))))
  pooled <- mice::pool.scalar(fits["estimate", ], fits["se", ]^2, n = nrow(data), k = 2)
  list(estimate = pooled$qbar, se = sqrt(pooled$t), df = pooled$df)
}
