# brms writes the program and its data, the service samples, and brms takes the draws back.

stanserve_brm <- function(formula, data, ..., chains = 4, iter = getOption("brms.iter"), warmup = NULL, thin = NULL, seed = NULL,
                          init = NULL, inits = NULL, init_r = NULL, save_warmup = NULL, adapt_delta = NULL,
                          max_treedepth = NULL, control = list(), fit = NA, file = NULL, file_compress = TRUE,
                          file_refit = getOption("brms.file_refit", "never"), backend = "rstan", algorithm = "sampling",
                          progress = interactive(), client = stanserve_client()) {
  if (!requireNamespace("brms", quietly = TRUE)) stop("stanserve_brm() needs the package brms.")
  check_brms_names(...names())
  check_brms_engine(backend, algorithm)
  data_name <- substr(deparse1(substitute(data)), 1, 50)
  run <- Filter(Negate(is.null), mget(BRMS_RUN))
  make_model <- function() {
    if (inherits(fit, "brmsfit")) {
      return(fit)
    }
    model <- brms::brm(formula, data, ..., empty = TRUE, backend = "rstan", algorithm = "sampling")
    attr(model$data, "data_name") <- data_name
    model
  }
  with_brms_file(file, file_refit, file_compress, make_model, function(model) sample_brms(model, run, seed, progress, client))
}

# brms's kfold() and reloo() fit again through update(), so they run on the service too.
update.stanserve_brmsfit <- function(object, formula., newdata = NULL, recompile = NULL, ..., seed = NULL, file = NULL,
                                     file_compress = TRUE, file_refit = getOption("brms.file_refit", "never"),
                                     backend = "rstan", algorithm = "sampling", progress = FALSE, client = object$stanserve$client) {
  check_brms_engine(backend, algorithm)
  given <- list(...)
  is_run <- names(given) %in% BRMS_RUN
  check_brms_names(setdiff(names(given)[!is_run], "data")) # brms explains that one.
  run <- changed_run(object$stanserve$run, given[is_run])
  changes <- c(if (!missing(formula.)) list(formula. = formula.), given[!is_run])
  data_name <- if (is.null(newdata)) attr(object$data, "data_name") else substr(deparse1(substitute(newdata), nlines = 1), 1, 50)
  make_model <- function() {
    plain <- structure(object, class = "brmsfit")
    unfitted <- function(...) stats::update(plain, newdata = newdata, recompile = TRUE, empty = TRUE, ...)
    model <- do.call(unfitted, changes, quote = TRUE)
    attr(model$data, "data_name") <- data_name
    model
  }
  with_brms_file(file, file_refit, file_compress, make_model, function(model) sample_brms(model, run, seed, progress, client))
}

# A new argument also voids the earlier ones that it would contradict.
changed_run <- function(run, given) {
  starts <- c("init", "inits", "init_r")
  void <- c(names(given), names(given$control), if ("iter" %in% names(given)) "warmup", if (any(starts %in% names(given))) starts)
  control <- as.list(run$control)
  control <- c(control[setdiff(names(control), void)], given$control)
  c(run[setdiff(names(run), c(void, "control"))], given[names(given) != "control"], list(control = control))
}

# Returns the fit in `file` where brms would, and otherwise a new one, which it saves there.
with_brms_file <- function(file, refit, compress, make_model, sample) {
  refit <- match.arg(refit, c("never", "always", "on_change"))
  # brms pastes numbers into the program.
  printing <- options(PLAIN_NUMBERS)
  on.exit(options(printing))
  if (is.null(file)) {
    return(sample(make_model()))
  }
  if (!grepl("[.]rds$", file, ignore.case = TRUE)) file <- paste0(file, ".rds")
  if (!dir.exists(dirname(file))) stop_with("not_found", paste("There is no folder", dirname(file), "for `file`."))
  saved <- if (refit != "always" && file.exists(file)) readRDS(file)
  if (!is.null(saved)) {
    if (!inherits(saved, "brmsfit")) stop_with("invalid_request", paste0("`file` is ", file, ", which holds no brmsfit."))
    saved$file <- file
    if (refit == "never") {
      return(saved)
    }
  }
  model <- make_model()
  if (!is.null(saved) && !brms::brmsfit_needs_refit(saved, brms::standata(model), brms::stancode(model), model$data, "sampling")) {
    return(saved)
  }
  fit <- sample(model)
  fit$file <- file
  saveRDS(fit, file, compress = compress)
  fit
}

sample_brms <- function(model, run, seed, progress, client) {
  # As in brms, set.seed() makes a script repeat.
  if (is.null(seed) || anyNA(seed)) seed <- if (is.null(run$control$seed)) random_seed()
  options <- brms_options(list(seed = seed, threads_per_chain = model$threads$threads), brms_run_options(run))
  program <- as.character(brms::stancode(model))
  outputs <- names(send_json(client, "models", "POST", to_json(list(program = program)))$outputs)
  # brms does not export its list of the variables that it leaves out.
  variables <- setdiff(outputs, utils::getFromNamespace("exclude_pars", "brms")(model))

  fit <- submit(client, list(program = program, data = stan_data(brms::standata(model))), variables, options)
  model$fit <- as_stanfit(without_warnings("unused_data", stanserve_wait(fit, progress)))
  model$criteria <- list()
  model$file <- NULL
  model <- brms::rename_pars(model)
  # Reading a namespace loads it, so that update() is found after readRDS(), and in the workers of a parallel kfold().
  model$stanserve <- list(client = client, run = run, namespace = topenv())
  structure(model, class = c("stanserve_brmsfit", "brmsfit"))
}

as_stanfit <- function(fit) {
  folder <- tempfile()
  dir.create(folder)
  on.exit(unlink(folder, recursive = TRUE))
  archive <- file.path(folder, "draws.zip")
  send(fit$client, job_route(fit, "draws"), query = list(format = "cmdstan"), path = archive)
  files <- utils::unzip(archive, exdir = folder)
  open <- getAllConnections()
  stanfit <- rstan::read_stan_csv(files[endsWith(files, ".csv")])
  # rstan leaves a connection open for each chain, of which kfold() would warn.
  for (left in setdiff(getAllConnections(), open)) close(getConnection(left))
  control <- fit$job$options[c("adapt_delta", "max_treedepth")]
  for (chain in seq_along(stanfit@sim$samples)) attr(stanfit@sim$samples[[chain]], "args")$control <- control
  stanfit
}
