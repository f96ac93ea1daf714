# brms writes the program and its data, the service samples, and brms takes the draws back.

stanserve_brm <- function(formula, data, ..., chains = 4, iter = NULL, warmup = NULL, thin = NULL, seed = NULL,
                          init = NULL, inits = NULL, init_r = NULL, save_warmup = NULL, adapt_delta = NULL,
                          max_treedepth = NULL, control = list(), progress = interactive(), client = stanserve_client()) {
  if (!requireNamespace("brms", quietly = TRUE)) stop("stanserve_brm() needs the package brms.")
  check_brms_names(names(list(...)))
  if (!is.null(iter) && is.null(warmup)) warmup <- iter %/% 2
  sampling <- list(
    chains = chains, iter_warmup = warmup, iter_sampling = if (!is.null(iter)) iter - warmup, thin = thin,
    inits = brms_inits(init, inits, init_r, chains), seed = if (!anyNA(seed)) seed, save_warmup = save_warmup,
    adapt_delta = adapt_delta, max_treedepth = max_treedepth
  )
  # brms pastes numbers into the program.
  printing <- options(PLAIN_NUMBERS)
  on.exit(options(printing))
  model <- brms::brm(formula, data, ..., empty = TRUE, backend = "rstan")
  attr(model$data, "data_name") <- substr(deparse1(substitute(data)), 1, 50)
  program <- as.character(brms::stancode(model))
  outputs <- names(send_json(client, "models", "POST", to_json(list(program = program)))$outputs)
  # brms does not export its list of the variables that it leaves out.
  variables <- setdiff(outputs, utils::getFromNamespace("exclude_pars", "brms")(model))

  request <- list(program = program, data = stan_data(brms::standata(model)))
  fit <- submit(client, request, variables, brms_options(c(sampling, threads_per_chain = model$threads$threads), control))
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
