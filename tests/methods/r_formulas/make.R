# Generates formulas and stores R's design matrices for them. Run `Rscript make.R` in this folder.
# The matrices share most of their columns, so each distinct column is stored once, and a case lists its own.
library(splines)
set.seed(1)
fitted_rows <- 72
new_rows <- 4
n <- fitted_rows + new_rows
cells <- expand.grid(a = c("p", "q", "r"), b = c("left", "right"), flag = c(FALSE, TRUE), k = c(2, 5, 10))
data <- cells[c(rep(seq_len(36), 2), sample(36, new_rows)), ]
uniform <- function(low, high) {
  # The new rows lie well inside the range, where bs() is defined.
  middle <- (low + high) / 2
  round(c(runif(fitted_rows, low, high), middle + runif(new_rows, -1, 1) * (high - low) / 4), 2)
}
data <- cbind(data, y = uniform(1, 9), pre = uniform(1, 9), x = uniform(-2, 2), w = uniform(1, 5),
              Sepal.Length = uniform(4, 8), `my v` = uniform(-1, 1))

outcomes <- c("y - pre", "log(y) - log(pre)", "y/pre", "-y", "y + pre", "y * pre", "y^2", "(y - pre)/pre", "I(y - pre)",
              "log(y, 2)", "100 * y", "y > 5", "y - 1", "sqrt(y)", "scale(y)", "(y)", "y > 3 & pre < 7", "-y^2",
              "y - flag", "1/y", "log(y/Sepal.Length)", "y %% 2", "2^-y")
plain <- c("a", "b", "flag", "x", "w", "factor(k)")
special <- c(
  "Sepal.Length", "log(Sepal.Length)", "`my v`", "exp(`my v`)", "I(x^2)", "I(-x^2)", "I(w^-1)", "I(w^2^0.5)",
  "I(x * w + 1)", "log(w, 2)", "log(w, base = 3)", "log10(w)", "log1p(w)", "sqrt(w)", "abs(x)", "I(2 * k %% 3)",
  "I(-k %/% 3)", "round(w, 1)", "round(w)", "floor(x)", "as.integer(x)", "pmax(x, 0)", "pmin(x, w - 3, 1)",
  "sin(2 * pi * x)", "as.factor(k)", "factor(k, levels = c(5, 10, 2))", "factor(a, c('r', 'p', 'q'))",
  "factor(flag)", "factor(x > 0)", "relevel(a, ref = 'q')", "relevel(a, 3)", "relevel(factor(k), ref = 2)",
  "relevel(factor(k), '10')", "poly(x, 2)", "poly(w, degree = 3)", "poly(x, 2, raw = TRUE)", "poly(w, 2, raw = T)",
  "ns(x, 3)", "ns(w, df = 2)", "ns(w, df = 5)", "ns(x)", "ns(w, knots = c(3.5, 2))", "splines::ns(x, df = 4)",
  "ns(x, df = 3, Boundary.knots = c(-0.5, 1))", "ns(w, knots = quantile(w, c(0.3, 0.6)))", "bs(x, df = 4)", "bs(w)",
  "bs(w, degree = 1, knots = 3)", "bs(w, knots = c(4, 2), degree = 2)", "bs(x, 5, Boundary.knots = c(-3, 3))",
  "scale(x)", "scale(w, scale = FALSE)", "scale(w, center = FALSE)", "scale(w, center = 3, scale = 2)", "scale(log(Sepal.Length))",
  "(x > 0)", "I(x > 0)", "I(x > -0.5)", "I(a == \"q\")", "I(a != 'p')", "(b == 'left')", "I(x > 0 & w < 4)",
  "I(x > 1 | w < 2 & flag)", "I(!flag)", "(!flag)", "I(!x > 0)", "I(flag)", "I(flag == TRUE)", "I(flag == F)",
  "I(flag * x)", "I(flag + (x > 0))", "I((x > 0) + (w > 3))", "I((x > 0) - (w > 3))", "I((x > 0) * (w > 2))",
  "as.numeric(flag)", "as.numeric(a == 'r')", "I(a %in% c('p', 'r'))", "I(k %in% 1:5)", "I(!k %in% c(2, 10))",
  "ifelse(x > 0, w, 0)", "ifelse(x > 0, 'up', 'down')", "ifelse(flag, x > 0, TRUE)", "xor(flag, x > 0)"
)
shapes <- c(
  "A + B", "A * B", "A:B", "A + A:B", "B + A:B", "A:B + A", "A/B", "A %in% B", "B + A %in% B", "(A + B)^2", "A * B - A",
  "A * B + C", "A + B:C", "A:B + A:C", "A:B + B:C + C:A", "(A + B):C", "(A + B)/C", "A/(B + C)", "A/B/C",
  "(A + B + C)^2", "(A + B + C)^2 - B:A", "A * B * C - A:B:C", "A * (B + C)", "(A + B) %in% C", "A %in% (B + C)",
  "A + B * C %in% A", "A:B:C + A", "A + B + C - (B + C)", "A - B + B", "A * B * C", "A:B + C:D + A:C", "A * B/C"
)
intercepts <- c("%s", "%s", "%s", "%s - 1", "0 + %s", "%s + 0", "-1 + %s", "0 + %s + 1")
fill <- function(shape, factors) {
  pieces <- strsplit(shape, "")[[1]]
  slots <- match(pieces, LETTERS[1:4])
  pieces[!is.na(slots)] <- factors[slots[!is.na(slots)]]
  sprintf(sample(intercepts, 1), paste(pieces, collapse = ""))
}
formulas <- unique(c(
  paste(outcomes, "~ a + x"),
  paste("y ~", special),
  vapply(special, function(s) paste("y ~", fill(sample(shapes[1:11], 1), sample(c(s, sample(plain[1:4], 1))))), ""),
  vapply(rep(shapes, 9), function(shape) paste("y ~", fill(shape, sample(plain))), ""),
  "y ~ .", "log(y) ~ . - x", "y - pre ~ .", "y ~ . - a - Sepal.Length - 1", "y ~ . + a:x", "y ~ 1", "y ~ x > 0",
  "y ~ (. - pre - w - k - Sepal.Length - `my v`)^2", "y ~ (. - a - k - pre - w):b", "y ~ .^2", "y ~ !flag",
  "y ~ x:w + x:a", "y ~ 0 + a:x + b:w + b:a", "y ~ 0 + b:w + a:x + a:b", "y ~ x - 0", "y ~ a - (x - 1)", "y ~ x + -w"
))

columns <- list()
store <- function(values) {
  key <- paste(signif(as.numeric(values), 11), collapse = ",")
  if (is.null(columns[[key]])) columns[[key]] <<- length(columns)
  columns[[key]]
}
old <- data[seq_len(fitted_rows), ]
new <- data[-seq_len(fitted_rows), ]
cases <- lapply(formulas, function(text) {
  frame <- model.frame(as.formula(text), old)
  terms <- terms(frame)
  design <- model.matrix(terms, frame)
  predicted <- model.matrix(terms, model.frame(terms, new, xlev = .getXlevels(terms, frame)))
  list(formula = text, outcome = store(model.response(frame)), rank = qr(design)$rank,
       design = I(unname(apply(rbind(design, predicted), 2, store))))
})
json <- function(value) jsonlite::toJSON(value, auto_unbox = TRUE, digits = NA, dataframe = "columns")
row.names(data) <- NULL
file <- xzfile("designs.json.xz", "w", compression = 9)
cat('{"version":', json(R.version.string), ',"fitted_rows":', fitted_rows, ',"data":', json(data),
    ',"cases":', json(cases), ',"columns":[[', paste(names(columns), collapse = "],["), "]]}", sep = "", file = file)
close(file)
