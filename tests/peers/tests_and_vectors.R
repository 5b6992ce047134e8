# The measures of tests, of vectors and of time, in base R and SimDesign.
source("common.R")
library(SimDesign)
set.seed(5)

n <- 200
measure <- function(case, name, value, mcse = NA) data.frame(case, measure = name, value = unname(value), mcse)
share <- function(case, name, p) measure(case, name, p, sqrt(p * (1 - p) / n))
average <- function(case, name, values) measure(case, name, mean(values), sd(values) / sqrt(n))

# A liberal z test, and the same with its p-values rounded up to a multiple of 0.05.
tests <- data.frame(shift = rep(c(0, 2), each = n), replication = 1:n)
tests$p_value <- 2 * pnorm(-abs(1.2 * rnorm(2 * n, tests$shift)))
tests <- rbind(
  cbind(estimator = "continuous", tests),
  cbind(estimator = "discrete", transform(tests, p_value = ceiling(20 * p_value) / 20))
)
tests <- stored(cbind(tests, truth = tests$shift, seconds = rexp(4 * n)), "tests")
cell <- function(name, value) subset(tests, estimator == name & shift == value)

null <- cell("continuous", 0)
critical <- quantile(null$p_value, 0.05, type = 1)
# A randomised test's power lies on the line between those of the tests that are not randomised.
cuts <- c(0, sort(unique(cell("discrete", 0)$p_value)))
rate <- function(shift) ecdf(cell("discrete", shift)$p_value)(cuts)
of_tests <- rbind(
  share("continuous:0", "size", EDR(null$p_value, 0.05)),
  average("continuous:0", "seconds", null$seconds),
  measure("continuous:2", "adjusted_power", mean(cell("continuous", 2)$p_value <= critical)),
  share("discrete:0", "size", mean(cell("discrete", 0)$p_value <= 0.05)),
  measure("discrete:2", "adjusted_power", approx(rate(0), rate(2), 0.05)$y)
)

# Correlated elements, tested by Benjamini and Hochberg's procedure. "selected" has only the terms that it rejects.
beta <- c(3.5, 2.5, 0, 0, 0)
truth <- matrix(beta, n, 5, byrow = TRUE)
b <- truth + 0.8 * rnorm(n) + 0.6 * matrix(rnorm(5 * n), n)
se <- matrix(0.7 * sqrt(rchisq(5 * n, 20) / 20), n)
p <- t(apply(2 * pnorm(-abs(b / se)), 1, p.adjust, "BH"))
long <- function(estimator, kept, p_value, reject) {
  data.frame(
    estimator, estimand = "beta", term = c(col(b)), replication = c(row(b)), truth = c(truth),
    estimate = ifelse(c(kept), b, NA), se = ifelse(c(kept), se, NA), p_value, reject
  )
}
vectors <- stored(rbind(long("all", p >= 0, c(p), NA), long("selected", p <= 0.05, NA, c(p <= 0.05))), "vectors")
wide <- function(name, column) matrix(vectors[vectors$estimator == name, column], n)

# Each element's value, weighted by the number of replications that have it.
averages <- function(name, estimand, terms) {
  b <- wide(name, "estimate")
  se <- wide(name, "se")
  each <- sapply(terms, function(j) {
    x <- b[!is.na(b[, j]), j]
    s <- se[!is.na(b[, j]), j]
    limits <- cbind(x - qnorm(0.975) * s, x + qnorm(0.975) * s)
    c(
      bias = bias(x, beta[j]), median_bias = median(x) - beta[j], mean_estimate = mean(x), empirical_se = sd(x),
      mse = RMSE(x, beta[j], MSE = TRUE), rmse = RMSE(x, beta[j]), mean_absolute_error = MAE(x, beta[j]),
      model_se = sqrt(mean(s^2)), mean_se = mean(s), model_se_error = 100 * (sqrt(mean(s^2)) / sd(x) - 1),
      coverage = unname(ECR(limits, beta[j])), interval_width = unname(ECR(limits, beta[j], CI_width = TRUE))
    )
  })
  value <- apply(each, 1, weighted.mean, colSums(!is.na(b[, terms])))
  table <- measure(paste0(name, ":", estimand), names(value), value)
  if (name == "all") {
    error <- (b - truth)[, terms]
    means <- list(bias = error, mse = error^2, mean_absolute_error = abs(error), mean_se = se[, terms])
    table$mcse[match(names(means), table$measure)] <- sapply(means, function(x) sd(rowMeans(x)) / sqrt(n))
  }
  table
}

across <- function(name, rejects) {
  case <- paste0(name, ":beta")
  false <- rowSums(rejects[, beta == 0])
  true <- rowSums(rejects[, beta != 0])
  covers <- abs(wide(name, "estimate") - truth) <= qnorm(0.975) * wide(name, "se")
  all_cover <- apply(covers, 1, all, na.rm = TRUE)[rowSums(!is.na(covers)) > 0]
  rbind(
    average(case, "fdr", false / pmax(false + true, 1)),
    share(case, "fwer", mean(false > 0)),
    average(case, "true_positive_rate", true / sum(beta != 0)),
    average(case, "false_positive_rate", false / sum(beta == 0)),
    share(case, "exact_selection", mean(apply(rejects, 1, identical, beta != 0))),
    measure(
      case, "simultaneous_coverage", mean(all_cover), sqrt(mean(all_cover) * mean(!all_cover) / length(all_cover))
    ),
    averages(name, "beta", seq_along(beta)),
    averages(name, "beta (null)", which(beta == 0)),
    averages(name, "beta (non-null)", which(beta != 0))
  )
}

write_expected(rbind(
  of_tests, across("all", wide("all", "p_value") <= 0.05), across("selected", wide("selected", "reject"))
), "tests_and_vectors", "SimDesign")
