# The arguments of brms::brm(), and those that it passes to its sampler. Each is obeyed or refused.

# brms itself obeys these, in the program, the data or the fit.
BRMS_MODEL <- c(
  "family", "prior", "autocor", "data2", "cov_ranef", "sample_prior", "sparse", "knots", "drop_unused_levels", "stanvars",
  "stan_funs", "save_pars", "save_ranef", "save_mevars", "save_all_pars", "threads", "normalize", "save_model", "silent"
)
# The service obeys these, and a refit keeps them.
BRMS_RUN <- c("chains", "iter", "warmup", "thin", "init", "inits", "init_r", "save_warmup", "adapt_delta", "max_treedepth", "control")
# These only steer a local run, and cannot change an answer.
BRMS_LOCAL <- c("cores", "future", "refresh", "open_progress", "verbose", "show_messages", "show_exceptions", "parallel_chains")

# The service has a sampler of its own, so either of brms's real backends comes to the same.
check_brms_engine <- function(backend, algorithm) {
  if (!isTRUE(backend %in% c("rstan", "cmdstanr"))) stop_with("invalid_request", '`backend` must be "rstan" or "cmdstanr".')
  if (!identical(algorithm, "sampling")) stop_with("invalid_request", 'stanserve_brm() has only the `algorithm` "sampling".')
}

# Returns the service's options for the arguments of a run, which have the names in BRMS_RUN.
brms_run_options <- function(run) {
  given <- function(name) run[[name]] # `$` would take `inits` for an absent `init`.
  iter <- given("iter")
  warmup <- if (!is.null(iter) && is.null(given("warmup"))) iter %/% 2 else given("warmup")
  direct <- list(
    iter_warmup = warmup, iter_sampling = if (!is.null(iter)) iter - warmup,
    inits = brms_inits(given("init"), given("inits"), given("init_r"), given("chains"))
  )
  brms_options(c(direct, run[intersect(c("chains", "thin", "save_warmup", "adapt_delta", "max_treedepth"), names(run))]), given("control"))
}

# `names` is empty where an argument goes by its position, as `family` may.
check_brms_names <- function(names) {
  for (name in setdiff(names, c("", BRMS_MODEL, BRMS_LOCAL))) {
    stop_with("invalid_request", paste0("stanserve_brm() does not take `", name, "`. The service's options go in `control`."))
  }
}

# Returns the service's option `inits`: a radius, values, or a list of values for each chain.
brms_inits <- function(init, inits, init_r, chains) {
  if (!is.null(init) && !is.null(inits)) stop_with("invalid_request", "`inits` is another name for `init`. Give one.")
  if (is.null(init)) init <- inits
  if (is.null(init) || identical(init, "random")) {
    return(init_r)
  }
  if (!is.null(init_r)) stop_with("invalid_request", "`init_r` goes only with random initial values, so leave out `init`.")
  if (is.function(init)) {
    takes_chain <- "chain_id" %in% names(formals(init))
    init <- lapply(seq_len(chains), function(chain) if (takes_chain) init(chain_id = chain) else init())
  }
  if (identical(init, "0")) {
    return(0)
  }
  if (is.numeric(init)) {
    return(init)
  }
  if (!is.list(init) || !all(vapply(init, is.list, NA))) {
    stop_with("invalid_request", '`init` must be "random", a number, a function, or a list with a list for each chain.')
  }
  lapply(unname(init), function(values) as_object(Map(stan_value, values, names(values))))
}

# Returns the options that were given, directly or in `control`.
brms_options <- function(direct, control) {
  control <- as.list(control)
  names(control)[names(control) == "stepsize"] <- "step_size"
  direct <- Filter(Negate(is.null), direct)
  for (name in intersect(names(direct), names(control))) {
    stop_with("invalid_request", paste0("`control` has `", name, "`, which another argument sets too. Give one."))
  }
  c(direct, control)
}
