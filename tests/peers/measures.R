# The performance measures. They are SimDesign's where it has them. The others, and the Monte Carlo SEs, are
# written from table 6 of Morris, White & Crowther (2019), or are base R's.
source("common.R")
library(SimDesign)
set.seed(4)

truth <- 0.5
common <- rnorm(200)
method <- function(estimator, bias, sd) {
  estimate <- truth + bias + sd * (0.8 * common + 0.6 * rnorm(200))
  data.frame(estimator, replication = 1:200, estimate, se = 0.17 * sqrt(rchisq(200, 20) / 20))
}
estimates <- rbind(method("reference", -0.02, 0.25), method("other", 0.05, 0.2))
estimates[200 + sample(200, 8), c("estimate", "se")] <- NA
estimates <- stored(estimates, "estimates")

other <- subset(estimates, estimator == "other")
succeeded <- !is.na(other$estimate)
b <- other$estimate[succeeded]
se <- other$se[succeeded]
reference <- subset(estimates, estimator == "reference")$estimate[succeeded]
n <- length(b)
limits <- cbind(b - qnorm(0.975) * se, b + qnorm(0.975) * se)
tails <- ECR(limits, truth, tails = TRUE)

measure <- function(name, value, mcse = NA) data.frame(measure = name, value = unname(value), mcse)
share <- function(name, p, size = n) measure(name, p, sqrt(p * (1 - p) / size))
mean_mcse <- function(values) sd(values) / sqrt(n)
model_se <- sqrt(mean(se^2))
precision <- var(reference) / var(b)

write_expected(rbind(
  measure("bias", bias(b, truth), mean_mcse(b)),
  measure("relative_bias", bias(b, truth, type = "relative"), mean_mcse(b / truth)),
  measure("percent_bias", bias(b, truth, type = "relative", percent = TRUE), mean_mcse(100 * b / truth)),
  measure("standardized_bias", bias(b, truth, type = "standardized")),
  measure("median_bias", median(b) - truth),
  measure("mean_estimate", mean(b), mean_mcse(b)),
  measure("median_estimate", median(b)),
  measure("empirical_se", sd(b), sd(b) / sqrt(2 * (n - 1))),
  measure("robust_se", IQR(b) / diff(qnorm(c(0.25, 0.75)))),
  measure("mse", RMSE(b, truth, MSE = TRUE), mean_mcse((b - truth)^2)),
  measure("rmse", RMSE(b, truth)),
  measure("mean_absolute_error", MAE(b, truth), mean_mcse(abs(b - truth))),
  measure("mean_absolute_relative_error", MAE(b / truth, 1), mean_mcse(abs(b / truth - 1))),
  measure("model_se", model_se, sqrt(var(se^2) / (4 * n * model_se^2))),
  measure("mean_se", mean(se), mean_mcse(se)),
  measure("mean_variance", mean(se^2), mean_mcse(se^2)),
  measure("median_variance", median(se^2)),
  measure(
    "model_se_error", 100 * (model_se / sd(b) - 1),
    100 * model_se / sd(b) * sqrt(var(se^2) / (4 * n * model_se^4) + 1 / (2 * (n - 1)))
  ),
  measure("se_ratio", RSE(matrix(se), matrix(b))),
  measure("squared_se_ratio", MSRSE(mean(se), sd(b))),
  share("coverage", ECR(limits, truth)),
  share("bias_eliminated_coverage", ECR(limits, mean(b))),
  share("interval_above_truth", tails[1]),
  share("interval_below_truth", tails[2]),
  measure("interval_width", ECR(limits, truth, CI_width = TRUE), mean_mcse(limits[, 2] - limits[, 1])),
  share("power", EDR(2 * pnorm(-abs(b / se)))),
  share("failure_rate", mean(!succeeded), length(succeeded)),
  measure("relative_precision", 100 * (precision - 1), 200 * precision * sqrt((1 - cor(b, reference)^2) / (n - 1))),
  measure("relative_efficiency", RE(c(RMSE(reference, truth), RMSE(b, truth)))[2])
), "measures", "SimDesign")
