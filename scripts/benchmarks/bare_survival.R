# The bundled survival study as a bare loop. Usage: Rscript bare_survival.R FILE REPLICATIONS
given <- commandArgs(TRUE)
source(given[[1]])
for (gamma in c(1, 1.5)) {
  for (replication in seq_len(as.integer(given[[2]]))) {
    data <- trial(gamma = gamma)$data
    results <- list(exponential(data), weibull(data), cox(data))
  }
}
