# The posterior of an ordered logit, by importance sampling from a t distribution around clm's fit.
# Coefficients have the prior Normal(0, 0.5), and the ordered thresholds Normal(0, 1).
# The sample is small so that the priors matter.
source("common.R")
set.seed(3)

arm <- rep(0:1, 30)
x <- rnorm(60)
ratings <- stored(data.frame(rating = findInterval(arm + x + rlogis(60), c(-1, 0.5, 2)) + 1, arm, x), "ratings")

fit <- ordinal::clm(factor(rating) ~ arm + x, data = ratings)
standard <- matrix(rnorm(5e6), ncol = 5) / sqrt(rchisq(1e6, 5) / 5)
draws <- sweep(standard %*% chol(vcov(fit)), 2, coef(fit), "+")
ordered <- draws[, 1] < draws[, 2] & draws[, 2] < draws[, 3]
draws <- draws[ordered, ]
log_proposal <- -5 * log1p(rowSums(standard[ordered, ]^2) / 5)

cuts <- cbind(-Inf, draws[, 1:3], Inf)
log_posterior <- rowSums(dnorm(draws[, 1:3], log = TRUE)) + rowSums(dnorm(draws[, 4:5], sd = 0.5, log = TRUE))
score_effect <- 0
for (i in seq_len(nrow(ratings))) {
  k <- ratings$rating[i]
  control <- draws[, 5] * ratings$x[i]
  latent <- control + draws[, 4] * ratings$arm[i]
  log_posterior <- log_posterior + log(plogis(cuts[, k + 1] - latent) - plogis(cuts[, k] - latent))
  change <- plogis(draws[, 1:3] - control) - plogis(draws[, 1:3] - control - draws[, 4])
  score_effect <- score_effect + rowSums(change) / nrow(ratings)
}
weight <- proportions(exp(log_posterior - log_proposal))
stopifnot(1 / sum(weight^2) > 5e4)

posterior <- cov.wt(cbind(draws, score_effect), weight)
estimands <- c(sprintf("threshold[%d|%d]", 1:3, 2:4), "arm", "x", "mean_score_ate")
write_expected(
  rows("cumulative_link_bayes", posterior$center, sqrt(diag(posterior$cov)), estimand = estimands), "ordinal", "ordinal"
)
