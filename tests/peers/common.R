# Each script here is run from this folder, as in `Rscript principal.R`. It writes data/ and expected/.

# Store a data set and read it back, so that R and the tests see the same numbers.
stored <- function(data, name) {
  path <- sprintf("data/%s.csv", name)
  data[] <- lapply(data, function(column) if (is.double(column)) round(column, 5) else column)
  write.csv(data, path, row.names = FALSE, quote = FALSE, na = "")
  read.csv(path, stringsAsFactors = TRUE)
}

rows <- function(case, value, se = NA, lower = NA, upper = NA, estimand = names(value)) {
  data.frame(case, estimand, estimate = unname(value), se = unname(se), lower = unname(lower), upper = unname(upper))
}

write_expected <- function(table, name, packages) {
  versions <- paste(packages, sapply(packages, packageDescription, fields = "Version"))
  file <- file(sprintf("expected/%s.csv", name), "w")
  writeLines(sprintf("# Made by %s.R with R %s, %s.", name, getRversion(), toString(versions)), file)
  table[] <- lapply(table, function(column) if (is.double(column)) signif(column, 11) else column)
  write.csv(table, file, row.names = FALSE, na = "")
  close(file)
}

# The sandwich SEs of an M-estimator. `equations` gives a row for each person and a column for each parameter.
sandwich_se <- function(equations, theta) {
  bread <- solve(numDeriv::jacobian(function(t) colSums(equations(t)), theta))
  sqrt(diag(bread %*% crossprod(equations(theta)) %*% t(bread)))
}
