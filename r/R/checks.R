# Cross-validation and plots, by the packages loo and bayesplot.

# Beyond so many rows the package loo takes many seconds, and the draws hundreds of megabytes.
MOST_LOO_ROWS <- 5000

loo.stanserve_fit <- function(x, ...) {
  fit <- stanserve_wait(x)
  if (any(vapply(list(...), inherits, NA, "stanserve_fit"))) stop_with("invalid_request", "To compare fits, write loo_compare(loo(a), loo(b)).")
  for (name in setdiff(...names(), c("save_psis", "cores", "is_method"))) stop_with("invalid_request", paste0("loo() of a fit does not take `", name, "`."))
  name <- deparse1(substitute(x), nlines = 1)
  is_usual <- !isTRUE(list(...)$save_psis) && all(list(...)$is_method == "psis")
  if (is_usual && !is.null(fit$job$formula) && is.null(fit$job$fit) && nobs.stanserve_fit(fit) > MOST_LOO_ROWS) {
    return(structure(loo_by_service(fit), model_name = name))
  }
  pointwise <- if (is.null(fit$job$formula)) program_log_lik(fit) else outcome_draws(fit, "log_lik")
  chain <- attr(pointwise, "chain")
  attr(pointwise, "chain") <- NULL
  likelihoods <- exp(sweep(pointwise, 2, apply(pointwise, 2, max)))
  efficiency <- loo::relative_eff(likelihoods, chain_id = chain)
  structure(loo::loo(pointwise, r_eff = replace(efficiency, is.na(efficiency), 1), ...), model_name = name)
}

# The same object from the service's own smoothing, which gives no Monte Carlo errors or effective sizes.
loo_by_service <- function(fit) {
  job <- submit(fit$client, list(method = "evaluate", fit = fit$job$id), NULL, list())
  on.exit(try(send(fit$client, job_route(job), "DELETE"), silent = TRUE))
  job <- without_warnings("rows_dropped", stanserve_wait(job, progress = FALSE))
  found <- httr2::resp_body_json(send(fit$client, job_route(job, "summary")), simplifyVector = TRUE)$evaluation
  elpd <- as.numeric(found$pointwise_elpd_loo)
  k <- replace(as.numeric(found$pareto_k), is.na(found$pareto_k), 0) # It is missing where all draws weigh the same.
  pointwise <- cbind(elpd_loo = elpd, mcse_elpd_loo = NA, p_loo = found$log_predictive_density - elpd, looic = -2 * elpd, influence_pareto_k = k)
  summed <- pointwise[, c("elpd_loo", "p_loo", "looic")]
  estimates <- cbind(Estimate = colSums(summed), SE = sqrt(length(elpd)) * apply(summed, 2, stats::sd))
  size <- send_json(fit$client, job_route(fit, "summary"), query = list(variables = "lp__"))$diagnostics
  structure(
    list(estimates = estimates, pointwise = pointwise, diagnostics = list(pareto_k = k, n_eff = k * NA), psis_object = NULL),
    dims = c(size$chains * size$draws_per_chain, length(elpd)), class = c("psis_loo", "importance_sampling_loo", "loo")
  )
}

program_log_lik <- function(fit) {
  is_kept <- "log_lik" %in% if (is.null(fit$job$variables)) output_names(fit) else unlist(fit$job$variables)
  draws_matrix(if (is_kept) fit else stanserve_wait(submit(fit$client, list(method = "generate", fit = fit$job$id), "log_lik", list())), "log_lik")
}

# Returns bayesplot's function for a type of plot.
bayesplot_function <- function(prefix, type) {
  name <- paste0(prefix, sub(paste0("^", prefix), "", type))
  if (length(name) != 1 || !name %in% getNamespaceExports("bayesplot")) {
    stop_with("invalid_request", paste0("bayesplot has no ", name[1], "(). bayesplot::available_", sub("_", "", prefix), "() lists the types."))
  }
  getExportedValue("bayesplot", name)
}

pp_check.stanserve_fit <- function(object, type = NULL, ndraws = NULL, group = NULL, x = NULL, ...) {
  fit <- formula_fit(object, "pp_check")
  y <- observed_outcome(fit)
  is_kept <- !is.na(y)
  if (is.null(type)) type <- if (all(y[is_kept] == round(y[is_kept])) && length(unique(y[is_kept])) <= 12) "bars" else "dens_overlay"
  draw <- bayesplot_function("ppc_", type)
  if (grepl("loo_", type)) stop_with("invalid_request", "For that type, call bayesplot with posterior_predict(fit) and loo(fit, save_psis = TRUE).")
  # These draw each replicate by itself.
  if (is.null(ndraws) && grepl("overlay|hist|dens|box|freqpoly|dots|binned|scatter$", type)) ndraws <- if (grepl("overlay", type)) 50 else 8
  warn_if_censored(fit)
  columns <- lapply(Filter(length, list(group = group, x = x)), function(given) {
    values <- if (is.character(given) && length(given) == 1) whole_data(fit)[[given]] else given
    if (length(values) != length(y)) stop_with("invalid_request", "`group` and `x` name a column of the formula, or have a value for each row.")
    values[is_kept]
  })
  replicates <- posterior_predict.stanserve_fit(fit, ndraws = ndraws)[, is_kept, drop = FALSE]
  do.call(function(...) draw(unname(y[is_kept]), replicates, ...), c(columns, list(...)))
}

plot.stanserve_fit <- function(x, type = "intervals", variables = NULL, ...) {
  fit <- stanserve_wait(x)
  draw <- bayesplot_function("mcmc_", type)
  if (is.null(variables) && is.null(fit$job$fit)) {
    model <- send_json(fit$client, job_route(fit, "model"))
    variables <- if (is.null(fit$job$formula)) intersect(names(model$parameters), names(model$outputs)) else setdiff(names(model$outputs), "group_effect")
    if (!is.null(fit$job$variables)) variables <- intersect(variables, unlist(fit$job$variables))
    if (!is.null(fit$job$formula)) variables <- whole(variables)
  }
  draw(posterior::as_draws_array(as_draws.stanserve_fit(fit, if (length(variables) > 0) variables)), ...)
}
