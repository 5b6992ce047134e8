# A scenario draws one data set. An estimator fits one.

heavy_tails <- function(n = 30, centre = 1, tail_df = 5) {
  list(data = data.frame(y = centre + rt(n, tail_df)), truth = c(centre = centre))
}

# The trimmed mean, with the SE from the winsorised variance (Tukey & McLaughlin 1963).
trimmed_mean <- function(data, trim = 0.1) {
  y <- sort(data$y)
  cut <- floor(trim * length(y))
  kept <- y[(cut + 1):(length(y) - cut)]
  winsorised <- pmin(pmax(y, min(kept)), max(kept))
  se <- sqrt(sum((winsorised - mean(winsorised))^2) / (length(kept) * (length(kept) - 1)))
  list(centre = list(estimate = mean(kept), se = se, df = length(kept) - 1))
}
