# Draws of a formula's outcomes, which the service works out.

# Returns [draw, row], or for the chances of categories [draw, row, category]. The job is not kept.
outcome_draws <- function(fit, output, newdata = NULL, re_formula = NULL, ndraws = NULL, allow_new_levels = NULL, seed = fit$job$seed) {
  is_population <- identical(re_formula, NA) || (inherits(re_formula, "formula") && identical(re_formula[[length(re_formula)]], 0))
  if (!is_population && !is.null(re_formula)) stop_with("invalid_request", "`re_formula` is NULL for all group terms, or NA for none.")
  request <- list(method = "generate", fit = fit$job$id)
  if (!is.null(newdata)) request$table <- formula_table(formula_columns(fit$job$formula, newdata))
  job <- submit(fit$client, request, output, list(seed = seed, groups = if (is_population) "none"))
  on.exit(try(send(fit$client, job_route(job), "DELETE"), silent = TRUE))
  known <- c("prior_only", if (is.null(newdata)) "rows_dropped", if (!is.null(allow_new_levels)) "new_groups")
  job <- without_warnings(known, stanserve_wait(job, progress = FALSE))
  for (notice in job$job$warnings) {
    if (notice$code == "new_groups" && isFALSE(allow_new_levels)) stop_with("invalid_data", paste(notice$message, "`allow_new_levels` forbids that."))
  }
  draws <- draws_matrix(job, output)
  kept <- some_draws(nrow(draws), ndraws)
  categories <- if (output == "y_mean" && has_categories(fit)) unique(sub("^[^,]*,(.*)\\]$", "\\1", colnames(draws)))
  values <- draws[kept, ]
  if (anyNA(values)) values[is.nan(values)] <- NA
  if (is.null(categories)) {
    return(structure(matrix(values, length(kept)), chain = if (output == "log_lik" && is.null(ndraws)) attr(draws, "chain")))
  }
  array(values, c(length(kept), ncol(draws) / length(categories), length(categories)), list(NULL, NULL, categories))
}

# They are spread evenly, so that every chain has its share.
some_draws <- function(count, ndraws) {
  if (is.null(ndraws)) {
    return(seq_len(count))
  }
  if (length(ndraws) != 1 || !ndraws %in% seq_len(count)) stop_with("invalid_request", paste0("`ndraws` must be from 1 to ", count, "."))
  round(seq(1, count, length.out = ndraws))
}

posterior_epred.stanserve_fit <- function(object, newdata = NULL, re_formula = re.form, ndraws = NULL, allow_new_levels = NULL,
                                          re.form = NULL, ...) {
  refuse_more("posterior_epred", ...)
  outcome_draws(formula_fit(object, "posterior_epred"), "y_mean", newdata, re_formula, ndraws, allow_new_levels)
}

posterior_predict.stanserve_fit <- function(object, newdata = NULL, re_formula = re.form, ndraws = NULL, allow_new_levels = NULL,
                                            re.form = NULL, seed = NULL, ...) {
  refuse_more("posterior_predict", ...)
  fit <- formula_fit(object, "posterior_predict")
  outcome_draws(fit, "y_rep", newdata, re_formula, ndraws, allow_new_levels, if (is.null(seed)) random_seed() else seed)
}

log_lik.stanserve_fit <- function(object, newdata = NULL, ndraws = NULL, ...) {
  refuse_more("log_lik", ...)
  structure(outcome_draws(formula_fit(object, "log_lik"), "log_lik", newdata, ndraws = ndraws), chain = NULL)
}

fitted.stanserve_fit <- function(object, newdata = NULL, re_formula = NULL, ...) {
  refuse_more("fitted", ...)
  fit <- formula_fit(object, "fitted")
  rows <- row.names(if (is.null(newdata)) whole_data(fit) else newdata)
  if (is.null(re_formula) && !has_categories(fit)) {
    # A summary spares the download of every draw.
    known <- c("approximate", "prior_only", if (is.null(newdata)) "rows_dropped")
    means <- without_warnings(known, predict.stanserve_fit(fit, newdata, "mean", seed = fit$job$seed, keep_draws = FALSE))$mean
  } else {
    means <- colMeans(outcome_draws(fit, "y_mean", newdata, re_formula))
  }
  if (is.matrix(means)) `rownames<-`(means, rows) else stats::setNames(means, rows)
}

residuals.stanserve_fit <- function(object, type = "response", ...) {
  refuse_more("residuals", ...)
  fit <- formula_fit(object, "residuals")
  if (!identical(type, "response")) stop_with("invalid_request", 'The only `type` of residuals is "response".')
  if (has_categories(fit)) stop_with("invalid_request", "An outcome with categories has no residuals. fitted() gives each one's chance.")
  warn_if_censored(fit)
  observed_outcome(fit) - fitted.stanserve_fit(fit)
}

warn_if_censored <- function(fit) {
  if ("cens" %in% setdiff(all.names(formulas_of(fit)[[1]][[2]]), all.vars(formulas_of(fit)[[1]][[2]]))) {
    text <- "A censored outcome is taken at its bound here, although the model's outcomes go beyond it."
    warning(warningCondition(text, code = "censored", class = "stanserve_warning"))
  }
}
