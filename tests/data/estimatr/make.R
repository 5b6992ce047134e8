# Writes data.csv, which is synthetic, and expected.csv. Run it in this folder. Made with R 4.5.3 and estimatr 1.0.6.
library(estimatr)
set.seed(1)
sizes <- c(1, 1, 2, 2, 3, 4, 5, 5, 8, 12, 17, 60)
g <- sample(rep(seq_along(sizes), sizes))
n <- length(g)
d <- data.frame(g = g, id = seq_len(n), pair = rep(seq_len(n / 2), 2), x = round(rnorm(n), 3), z = rbinom(n, 1, 0.4))
d$s <- ifelse(d$z == 1, rbinom(n, 1, 0.7), rbinom(n, 1, 0.1))
d$arm <- as.numeric(g %in% c(5, 9, 11))
d$y <- round(d$s + d$x + rnorm(12)[g] + rnorm(n) * (1 + d$z), 3)
d$event <- as.numeric(d$y > 0.5)
d$w <- round(runif(n, 0.2, 3), 2)
d$count <- rpois(n, 1) + 1
d$lone <- as.numeric(d$id == 1)
d$local <- d$x * (g == 12)
d$far <- ifelse(d$id == 2, 3000, round(rnorm(n), 3))
write.csv(d, "data.csv", row.names = FALSE)

rows <- function(case, fit, df = fit$df) {
  data.frame(case, term = sub("(Intercept)", "Intercept", fit$term, fixed = TRUE),
             estimate = fit$coefficients, se = fit$std.error, df)
}
# For HC2 estimatr gives n - k degrees of freedom. It gives Bell and McCaffrey's if each row is a cluster.
adherent <- d[d$s == d$z, ]
people <- d[rep(d$id, d$count), ]
people$id <- seq_len(nrow(people))
# The logit's CR2 is that of the last weighted regression of Fisher scoring.
logit <- glm(event ~ arm + x, binomial, d, control = list(epsilon = 1e-14))
root <- sqrt(fitted(logit) * (1 - fitted(logit)))
working <- data.frame(y = root * (predict(logit) + residuals(logit, "working")), Intercept = root,
                      arm = root * d$arm, x = root * d$x, g = g)
expected <- rbind(
  rows("rows", lm_robust(y ~ z + x, d), lm_robust(y ~ z + x, d, clusters = id)$df),
  rows("clusters", lm_robust(y ~ z + x, d, clusters = g)),
  rows("pairs", lm_robust(y ~ z + x, d, clusters = pair)),
  rows("stata", lm_robust(y ~ z + x, d, clusters = g, se_type = "stata")),
  rows("few_treated", lm_robust(y ~ arm + x, d, clusters = g)),
  rows("lone_row", lm_robust(y ~ z + x + lone, d, clusters = id)),
  rows("far_row", lm_robust(y ~ z + far, d, clusters = id)),
  rows("far_row_clusters", lm_robust(y ~ z + far, d, clusters = g)),
  rows("local", lm_robust(y ~ z + local, d, clusters = g)),
  rows("fixed_effects", lm_robust(y ~ z + x + factor(g), d, clusters = g))[2:3, ],
  rows("counts", lm_robust(y ~ z + x, people, clusters = id)),
  rows("weights", lm_robust(y ~ z + x, d, weights = w), lm_robust(y ~ z + x, d, weights = w, clusters = id)$df),
  rows("weights_clusters", lm_robust(y ~ z + x, d, weights = w, clusters = g)),
  rows("as_treated", lm_robust(y ~ s + x, d, clusters = id)),
  rows("as_treated_clusters", lm_robust(y ~ s + x, d, clusters = g)),
  rows("per_protocol", lm_robust(y ~ s + x, adherent, clusters = id)),
  rows("per_protocol_clusters", lm_robust(y ~ s + x, adherent, clusters = g)),
  rows("wald", iv_robust(y ~ s + x | z + x, d), iv_robust(y ~ s + x | z + x, d, clusters = id)$df),
  rows("wald_clusters", iv_robust(y ~ s + x | z + x, d, clusters = g)),
  rows("logistic", lm_robust(y ~ 0 + Intercept + arm + x, working, clusters = g))
)
write.csv(expected, "expected.csv", row.names = FALSE)
