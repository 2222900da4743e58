# Usage: Rscript peers.R nnet|neuralnet FOLDER CORES ITERATIONS
# Reads table.csv and fits.csv from FOLDER, and writes seconds.csv (wall, then CPU) and objectives.csv there.
arguments <- commandArgs(trailingOnly = TRUE)
path <- function(name) file.path(arguments[2], paste0(name, ".csv"))
table <- read.csv(path("table"), stringsAsFactors = TRUE)
fits <- read.csv(path("fits"))
library(arguments[1], character.only = TRUE)

with_nnet <- function() {
  x <- as.matrix(table[setdiff(names(table), c("y", "fold"))])
  folds <- lapply(sort(unique(table$fold)), function(k) {
    train <- table$fold != k
    centre <- colMeans(x[train, ])
    scaled <- scale(x, centre, sqrt(colMeans(sweep(x[train, ], 2, centre)^2)))
    list(x = scaled[train, ], y = table$y[train], held_out = scaled[!train, ])
  })
  function(i) {
    fold <- folds[[fits$fold[i] + 1]]
    n <- length(fold$y)
    set.seed(i)
    net <- nnet(fold$x, fold$y, size = fits$width[i], decay = fits$decay[i] * n / 2, entropy = TRUE,
                maxit = as.integer(arguments[4]), trace = FALSE)
    predict(net, fold$held_out)
    # nnet penalizes the biases too. Taking that out gives the objective that the others report.
    (net$value - net$decay * sum(net$wts[net$conn == 0]^2)) / n
  }
}

with_neuralnet <- function() {
  function(i) {
    net <- neuralnet(Species ~ ., table, hidden = c(5, 4), linear.output = FALSE, startweights = unlist(fits[i, ]))
    if (is.null(net$result.matrix)) NA else net$result.matrix["error", 1]
  }
}

own_cpu <- function() sum(proc.time()[c("user.self", "sys.self")])

# Each fit times itself, since R may not yet have counted a worker's time when mclapply returns.
timed <- function(i) {
  began <- own_cpu()
  c(objective = unname(fit(i)), cpu = own_cpu() - began)
}

times <- system.time({
  fit <- if (arguments[1] == "nnet") with_nnet() else with_neuralnet()
  results <- simplify2array(parallel::mclapply(seq_len(nrow(fits)), timed, mc.cores = as.integer(arguments[3])))
})
write.csv(data.frame(seconds = c(times[["elapsed"]], sum(results["cpu", ]))), path("seconds"), row.names = FALSE)
write.csv(data.frame(objectives = results["objective", ]), path("objectives"), row.names = FALSE)
