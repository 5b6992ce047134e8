# Morris, White & Crowther (2019), Statistics in Medicine 38: three estimators of a log hazard ratio.
library(survival)

# The hazard is 0.1 * gamma * t^(gamma - 1) * exp(effect * x), and follow-up ends at t = 5.
trial <- function(n = 300, gamma = 1, effect = -0.5) {
  x <- rbinom(n, 1, 0.5)
  time <- (rexp(n) / (0.1 * exp(effect * x)))^(1 / gamma)
  list(data = data.frame(x = x, time = pmin(time, 5), event = time < 5), truth = c(log_hazard_ratio = effect))
}

exponential <- function(data) {
  fit <- survreg(Surv(time, event) ~ x, data, dist = "exponential")
  list(estimate = -coef(fit)[[2]], se = sqrt(vcov(fit)[2, 2]))
}

# survreg models log time, so the log hazard ratio is -coefficient / scale, with its SE by the delta method.
weibull <- function(data) {
  fit <- survreg(Surv(time, event) ~ x, data)
  estimate <- -coef(fit)[[2]] / fit$scale
  gradient <- c(0, -1 / fit$scale, -estimate)
  list(estimate = estimate, se = sqrt(gradient %*% vcov(fit) %*% gradient))
}

cox <- function(data) {
  fit <- coxph(Surv(time, event) ~ x, data)
  list(estimate = coef(fit), se = sqrt(vcov(fit)))
}
