# Writes the R files that the reader's tests open. Run it in this folder.
trial <- data.frame(
  y = c(1.5, 2.5, NA, 4, 6, 7.5, 9, 8),
  dose = factor(rep(c("low", "high"), 4), levels = c("low", "high")),
  grade = ordered(c("poor", "good", "fair", "good", "poor", "fair", "good", NA), c("poor", "fair", "good")),
  visits = c(1L, 2L, NA, 4L, 1L, 2L, 3L, 4L),
  smoker = c(TRUE, FALSE, TRUE, NA, FALSE, TRUE, TRUE, FALSE),
  town = c("Zürich", "Köln", NA, "Zürich", "Köln", "Zürich", "Köln", "Köln"),
  seen = as.Date("2020-01-01") + 0:7,
  row.names = letters[1:8]
)
trial$answer <- structure(c(1, 2, 1, 2, -9, 1, 2, 1), labels = c(agree = 1, disagree = 2, refused = -9),
                          class = c("haven_labelled", "vctrs_vctr", "double"))
class(trial) <- c("tbl_df", "tbl", "data.frame")
saveRDS(trial, "trial.rds")
other <- data.frame(a = 1:2)
helper <- function() file.create("ran")
save(trial, other, helper, file = "two.RData", version = 2)
