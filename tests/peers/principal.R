# Principal stratification, written from the published formulas.
source("common.R")
library(estimatr)
library(numDeriv)
set.seed(1)

trial <- function(n, always_taker_share) {
  x <- rnorm(n)
  z <- rbinom(n, 1, 0.5)
  complier <- rbinom(n, 1, plogis(0.8 + 0.8 * x))
  always <- (1 - complier) * rbinom(n, 1, always_taker_share)
  s <- z * complier + always
  y <- 5 + 0.6 * complier + 0.7 * s + (0.3 + 0.3 * complier) * x + rnorm(n, sd = 1.2 - 0.3 * complier)
  data.frame(y, event = as.integer(y > 5.7), z, s, x)
}
one_sided <- stored(trial(400, 0), "one_sided")
two_sided <- stored(trial(500, 0.4), "two_sided")
score_model <- glm(s ~ x, binomial, one_sided, subset = z == 1, control = list(epsilon = 1e-14))
one_sided$score <- predict(score_model, one_sided, type = "response")

# The mixture likelihood of Stuart & Jo (2015). Parameters 1 and 2 are the logit's, and 3 and 4 the strata's log SDs.
# `means` takes the others, effects first, and gives each person's mean as a complier and as a never-taker.
joint <- function(case, effects, start, means) with(one_sided, {
  loglik <- function(t) {
    share <- plogis(t[1] + t[2] * x)
    mu <- means(t[-(1:4)], z, x)
    complier <- share * dnorm(y, mu$complier, exp(t[3]))
    never_taker <- (1 - share) * dnorm(y, mu$never_taker, exp(t[4]))
    log(ifelse(z == 0, complier + never_taker, ifelse(s == 1, complier, never_taker)))
  }
  total <- function(t) sum(loglik(t))
  fits <- lapply(1:10, function(i) {
    from <- c(0, 0, 0, 0, start) + rnorm(4 + length(start), sd = 0.3)
    optim(from, total, method = "BFGS", control = list(fnscale = -length(y), maxit = 1000))
  })
  theta <- fits[[which.max(sapply(fits, `[[`, "value"))]]$par
  for (step in 1:4) theta <- theta - solve(hessian(total, theta), grad(total, theta))
  bread <- solve(hessian(total, theta))
  se <- sqrt(diag(bread %*% crossprod(jacobian(loglik, theta)) %*% bread))
  at <- 4 + seq_along(effects)
  rbind(rows(case, theta[at], se[at], estimand = effects), rows(case, c(loglik = total(theta))))
})
joint_models <- rbind(
  joint("er_joint", "cace", c(0, 5, 5, 0, 0), function(b, z, x) {
    list(complier = b[1] * z + b[2] + b[4] * x, never_taker = b[3] + b[5] * x)
  }),
  joint("er_joint_unadjusted", "cace", c(0, 5, 5), function(b, z, x) {
    list(complier = b[1] * z + b[2], never_taker = b[3])
  }),
  joint("pi_joint", c("cace", "nace"), c(0, 0, 5, 0), function(b, z, x) {
    list(complier = b[1] * z + b[3] + b[4] * x, never_taker = b[2] * z + b[3] + b[4] * x)
  })
)

# Jo & Stuart (2009). The stratum is named by what its members receive when they are assigned to treatment.
weighting <- function(estimand, receives) with(one_sided, {
  weights <- function(score) ifelse(z == 1, s == receives, dbinom(receives, 1, score))
  design <- cbind(1, z, x)
  equations <- function(t) {
    p <- plogis(t[1] + t[2] * x)
    cbind(z * (s - p) * cbind(1, x), weights(p) * drop(y - design %*% t[3:5]) * design)
  }
  theta <- c(coef(score_model), coef(lm(y ~ z + x, weights = weights(score))))
  rows("pi_weighting", theta[4], sandwich_se(equations, theta)[4], estimand = estimand)
})

matching <- function(estimand, receives) {
  pool <- subset(one_sided, z == 0 | s == receives)
  matched <- MatchIt::matchit(z ~ x, pool, distance = pool$score, ratio = 3, replace = TRUE)
  uses <- table(factor(matched$match.matrix, rownames(pool)))
  pool$weight <- pool$z + as.vector(uses) / 3
  fit <- lm_robust(y ~ z + x, subset(pool, weight > 0), weights = weight, se_type = "HC2")
  rows("pi_matching", coef(fit)["z"], fit$std.error["z"], estimand = estimand)
}

# The triply robust estimator of Jiang, Yang & Ding (2022), with the SE of its efficient influence function.
multiply_robust <- function(case, outcome, family) with(two_sided, {
  y <- two_sided[[outcome]]
  fitted_in <- function(response, among, family) {
    fit <- glm(response ~ x, family, subset = among, control = list(epsilon = 1e-14))
    predict(fit, data.frame(x), type = "response")
  }
  assigned <- fitted_in(z, z >= 0, binomial)
  p0 <- fitted_in(s, z == 0, binomial)
  p1 <- fitted_in(s, z == 1, binomial)
  mu <- function(arm, received) fitted_in(y, z == arm & s == received, family)
  psi <- function(arm, observed, predicted) (z == arm) * (observed - predicted) / dbinom(arm, 1, assigned) + predicted
  s0 <- psi(0, s, p0)
  s1 <- psi(1, s, p1)
  y11 <- psi(1, y * s, mu(1, 1) * p1)
  y10 <- psi(1, y * (1 - s), mu(1, 0) * (1 - p1))
  y01 <- psi(0, y * s, mu(0, 1) * p0)
  y00 <- psi(0, y * (1 - s), mu(0, 0) * (1 - p0))
  treated_term <- mu(1, 1) * (s0 - p0 / p1 * s1)
  control_term <- mu(0, 0) * (1 - s1 - (1 - p1) / (1 - p0) * (1 - s0))
  effect <- function(estimand, treated, control, share) {
    value <- mean(treated - control) / mean(share)
    influence <- (treated - control - value * share) / mean(share)
    rows(case, value, sqrt(sum(influence^2)) / length(y), estimand = estimand)
  }
  rbind(
    effect("cace", (p1 - p0) / p1 * y11 - treated_term, (p1 - p0) / (1 - p0) * y00 - control_term, s1 - s0),
    effect("nace", y10, (1 - p1) / (1 - p0) * y00 + control_term, 1 - s1),
    effect("aace", p0 / p1 * y11 + treated_term, y01, s0)
  )
})

# Two-stage least squares without the never-takers' assumed effect. The limits invert the Anderson-Rubin test.
# With each row as its own cluster, estimatr gives HC2 with Bell and McCaffrey's degrees of freedom.
given_nace <- function(nace) {
  data <- transform(one_sided, y = y - nace * z * (1 - s), id = seq_along(y))
  fit <- iv_robust(y ~ s + x | z + x, data, se_type = "HC2")
  cace <- coef(fit)[["s"]]
  test <- function(null) lm_robust(I(y - null * s) ~ z + x, data, clusters = id)$p.value[["z"]] - 0.05
  limit <- function(reach) uniroot(test, sort(cace + c(0, reach)), tol = 1e-11)$root
  rows("er_sensitivity", cace, fit$std.error["s"], limit(-2), limit(2), sprintf("cace[nace=%g]", nace))
}

# Ding & Lu (2017). Among controls, E(Y | X) = score * mu_c + (1 - score) * mu_n, which is solved for mu_c.
given_deviation <- function(scale, deviation) with(subset(one_sided, z == 0), {
  as_complier <- switch(scale,
    mean_difference = y + (1 - score) * deviation,
    mean_ratio = y * deviation / (deviation * score + 1 - score)
  )
  cace <- mean(one_sided$y[one_sided$s == 1]) - weighted.mean(as_complier, score)
  rows(paste0("pi_sensitivity:", scale), cace, estimand = sprintf("cace[%s=%g]", scale, deviation))
})

# Jo & Vinokur (2011): ITT = P_c * CACE + P_n * NACE, with NACE = k * CACE.
itt <- coef(lm(y ~ z, one_sided))[["z"]]
compliers <- coef(lm(s ~ z, one_sided))[["z"]]
k <- c(lower = 1, upper = -1, same_sign_lower = 1, same_sign_upper = 0)
stopifnot(itt > 0, compliers > 0.5)
effect_bounds <- rows("average_effect_bounds", itt / (compliers + k * (1 - compliers)))

# Balke & Pearl (1997), as their linear programme over the 16 response types rather than by its closed form.
types <- expand.grid(s0 = 0:1, s1 = 0:1, y0 = 0:1, y1 = 0:1)
cells <- as.data.frame(proportions(xtabs(~ z + s + event, two_sided), "z"), stringsAsFactors = FALSE)
produces <- t(mapply(function(z, s, event) {
  types[[paste0("s", z)]] == s & types[[paste0("y", s)]] == event
}, cells$z, cells$s, cells$event))
extremes <- sapply(c(lower = "min", upper = "max"), function(direction) {
  solution <- lpSolve::lp(direction, types$y1 - types$y0, 1 * produces, "=", cells$Freq)
  stopifnot(solution$status == 0)
  solution$objval
})

write_expected(rbind(
  joint_models,
  weighting("cace", 1), weighting("nace", 0),
  matching("cace", 1), matching("nace", 0),
  multiply_robust("pi_multiply_robust", "y", gaussian),
  multiply_robust("pi_multiply_robust:binary", "event", binomial),
  given_nace(-0.5), given_nace(0), given_nace(0.25),
  given_deviation("mean_difference", -0.5), given_deviation("mean_difference", 1),
  given_deviation("mean_ratio", 0.8), given_deviation("mean_ratio", 1.25),
  effect_bounds,
  rows("balke_pearl", extremes)
), "principal", c("estimatr", "numDeriv", "MatchIt", "lpSolve"))
