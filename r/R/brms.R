# brms writes the program and its data, the service samples, and brms takes the draws back.

stanserve_brm <- function(formula, data, ..., chains = 4, iter = NULL, warmup = NULL, thin = NULL, seed = NULL,
                          init = NULL, control = list(), progress = interactive(), client = stanserve_client()) {
  if (!requireNamespace("brms", quietly = TRUE)) stop("stanserve_brm() needs the package brms.")
  arguments <- list(...)
  for (name in intersect(c("file", "fit", "algorithm", "backend", "empty", "opencl"), names(arguments))) {
    stop_with("invalid_request", paste0("stanserve_brm() does not take `", name, "`."))
  }
  model <- brms::brm(formula, data, ..., empty = TRUE, backend = "rstan")
  attr(model$data, "data_name") <- substr(deparse1(substitute(data)), 1, 50)
  program <- as.character(brms::stancode(model))
  outputs <- names(send_json(client, "models", "POST", to_json(list(program = program)))$outputs)
  # brms does not export its list of the variables that it leaves out.
  variables <- setdiff(outputs, utils::getFromNamespace("exclude_pars", "brms")(model))

  if (!is.null(iter) && is.null(warmup)) warmup <- iter %/% 2
  if (is.function(init)) init <- replicate(chains, init(), simplify = FALSE)
  if (is.character(init)) init <- if (init == "0") 0
  names(control)[names(control) == "stepsize"] <- "step_size"
  options <- list(
    chains = chains, iter_warmup = warmup, iter_sampling = if (!is.null(iter)) iter - warmup, thin = thin, inits = init,
    seed = if (!anyNA(seed)) seed, threads_per_chain = model$threads$threads
  )
  request <- list(program = program, data = stan_data(brms::standata(model)))
  fit <- submit(client, request, variables, c(Filter(Negate(is.null), options), control))
  fit <- withCallingHandlers(stanserve_wait(fit, progress), stanserve_warning = function(condition) {
    if (condition$code == "unused_data") invokeRestart("muffleWarning")
  })
  model$fit <- as_stanfit(fit)
  brms::rename_pars(model)
}

as_stanfit <- function(fit) {
  folder <- tempfile()
  dir.create(folder)
  on.exit(unlink(folder, recursive = TRUE))
  archive <- file.path(folder, "draws.zip")
  send(fit$client, job_route(fit, "draws"), query = list(format = "cmdstan"), path = archive)
  files <- utils::unzip(archive, exdir = folder)
  stanfit <- rstan::read_stan_csv(files[endsWith(files, ".csv")])
  control <- fit$job$options[c("adapt_delta", "max_treedepth")]
  for (chain in seq_along(stanfit@sim$samples)) attr(stanfit@sim$samples[[chain]], "args")$control <- control
  stanfit
}
