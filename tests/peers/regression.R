# The regression pack's estimators, by nnet, lme4, rpart and MatchIt.
source("common.R")
set.seed(2)

n <- 300
x <- rnorm(n)
w <- rnorm(n)
school <- sample(20, n, replace = TRUE)
treated <- rbinom(n, 1, plogis(-1 + 0.6 * x - 0.4 * w))
y <- 1 + 0.5 * treated + x + (w > 0.3) + rnorm(20, sd = 0.7)[school] + rnorm(n)
club <- c("art", "band", "chess")[max.col(cbind(0, x, w - x) - log(-log(matrix(runif(3 * n), n))))]
pupils <- stored(data.frame(y, club, treated, school, x, w), "pupils")
rm(x, w, school, treated, y, club)
plain <- function(terms) sub("(Intercept)", "Intercept", terms, fixed = TRUE)

fit <- nnet::multinom(club ~ x + w, pupils, Hess = TRUE, reltol = 1e-16, maxit = 1000, trace = FALSE)
multinomial <- rbind(
  rows("multinomial", c(t(coef(fit))), sqrt(diag(vcov(fit))), estimand = plain(rownames(vcov(fit)))),
  rows("multinomial", c(loglik = c(logLik(fit)), accuracy = mean(predict(fit) == pupils$club)))
)

random_intercept <- function(case, reml) {
  control <- lme4::lmerControl("bobyqa", optCtrl = list(rhoend = 1e-10))
  fit <- lme4::lmer(y ~ x + w + (1 | school), pupils, REML = reml, control = control)
  fixed <- coef(summary(fit))
  sds <- setNames(as.data.frame(lme4::VarCorr(fit))$sdcor, c("group_sd", "residual_sd"))
  criterion <- if (reml) c(reml_criterion = lme4::REMLcrit(fit)) else c(loglik = c(logLik(fit)))
  rbind(rows(case, fixed[, 1], fixed[, 2], estimand = plain(rownames(fixed))), rows(case, c(sds, criterion)))
}

tree <- function(case, formula, quality) {
  fit <- rpart::rpart(formula, pupils, xval = 0)
  root <- setNames(1, sprintf("root[%s]", fit$frame$var[1]))
  rows(case, c(leaves = sum(fit$frame$var == "<leaf>"), root, quality(fit)))
}

matching <- function(case, replace) {
  matched <- MatchIt::matchit(treated ~ x + w, pupils, replace = replace)
  pairs <- matched$match.matrix
  differences <- pupils[rownames(pairs), "y"] - pupils[pairs, "y"]
  balance <- summary(matched)
  smd <- function(when, table) setNames(table[c("x", "w"), "Std. Mean Diff."], sprintf("smd_%s[%s]", when, c("x", "w")))
  rbind(
    rows(case, c(att = mean(differences)), if (replace) NA else t.test(differences)$stderr),
    rows(case, c(smd("before", balance$sum.all), smd("after", balance$sum.matched), controls_used = length(unique(pairs))))
  )
}

# The logit's equations are stacked with those of the controls' mean and the effect (Lunceford & Davidian 2004).
weighting <- with(pupils, {
  logit <- glm(treated ~ x + w, binomial, control = list(epsilon = 1e-14))
  design <- model.matrix(logit)
  equations <- function(t) {
    log_odds <- drop(design %*% t[1:3])
    cbind((treated - plogis(log_odds)) * design, (1 - treated) * exp(log_odds) * (y - t[4]), treated * (y - t[4] - t[5]))
  }
  theta <- c(coef(logit), coef(lm(y ~ treated, weights = ifelse(treated == 1, 1, exp(predict(logit))))))
  rows("ps_weighting", theta[5], sandwich_se(equations, theta)[5], estimand = "att")
})

write_expected(rbind(
  multinomial,
  random_intercept("random_intercept", TRUE), random_intercept("random_intercept:ml", FALSE),
  tree("tree", y ~ x + w + club, function(fit) c(rmse = sqrt(mean(residuals(fit)^2)))),
  tree("tree:classes", club ~ x + w, function(fit) c(accuracy = mean(predict(fit, type = "class") == pupils$club))),
  matching("ps_matching", TRUE), matching("ps_matching:matchit", FALSE),
  weighting
), "regression", c("nnet", "lme4", "rpart", "MatchIt", "numDeriv"))
