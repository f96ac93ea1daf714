# What marginaleffects, its helper insight, and emmeans ask of a model. All rests on draws of the expected outcome.

.onLoad <- function(libname, pkgname) {
  options(marginaleffects_model_classes = union(getOption("marginaleffects_model_classes"), "stanserve_fit"))
}

get_data.stanserve_fit <- function(x, ...) Filter(function(column) !all(is.na(column)), model.frame.stanserve_fit(x))

find_response.stanserve_fit <- function(x, ...) {
  outcome <- outcome_of(formulas_of(x)[[1]])
  all.vars(if (is_call_to(outcome, "cbind")) outcome[[2]] else outcome)
}

find_predictors.stanserve_fit <- function(x, effects = "fixed", flatten = FALSE, ...) {
  # Trials and times count as groups do: a grid needs them, but they have no effect to estimate.
  groups <- setdiff(names(get_data.stanserve_fit(x)), c(predictors_of(x), find_response.stanserve_fit(x)))
  found <- Filter(length, list(conditional = if (effects[1] != "random") predictors_of(x), random = if (effects[1] != "fixed") groups))
  if (flatten) unique(unlist(found, use.names = FALSE)) else found
}

get_coef.stanserve_fit <- function(model, ...) fixef.stanserve_fit(model)

# Uncertainty comes from the draws, and not from the delta method.
get_vcov.stanserve_fit <- function(model, vcov = NULL, ...) {
  if (!is.null(vcov) && !is.logical(vcov)) stop_with("invalid_request", "A fit's uncertainty is that of its draws, so it takes no `vcov`.")
  NULL
}

get_predict.stanserve_fit <- function(model, newdata = get_data.stanserve_fit(model), type = "response", re_formula = re.form,
                                      ndraws = NULL, allow_new_levels = NULL, re.form = NULL, ...) {
  fit <- formula_fit(model, "marginaleffects")
  type <- if (is.null(type)) "response" else type
  if (!type %in% c("response", "prediction")) stop_with("invalid_request", '`type` must be "response" or "prediction".')
  output <- if (type == "response") "y_mean" else "y_rep"
  draws <- outcome_draws(fit, output, as.data.frame(newdata), re_formula, ndraws, allow_new_levels)
  categories <- if (length(dim(draws)) == 3) dimnames(draws)[[3]]
  draws <- t(matrix(draws, nrow(draws)))
  group <- if (is.null(categories)) "main_marginaleffect" else factor(rep(categories, each = nrow(newdata)), categories)
  found <- data.frame(group = group, estimate = apply(draws, 1, stats::median))
  if ("rowid" %in% names(newdata)) found$rowid <- rep_len(newdata[["rowid"]], nrow(found))
  structure(found, posterior_draws = draws)
}

recover_data.stanserve_fit <- function(object, data = NULL, ...) {
  fit <- formula_fit(object, "emmeans")
  predictors <- predictors_of(fit)
  side <- Reduce(function(sum, name) call("+", sum, as.name(name)), predictors, 1)
  if (is.null(data)) data <- model.frame.stanserve_fit(fit)
  # emmeans would hold numbers at their mean, although the formula makes levels of them.
  data[as_factors(fit)] <- lapply(data[as_factors(fit)], as.factor)
  emmeans::recover_data(call("stanserve_fit"), stats::terms(stats::as.formula(call("~", side))), NULL, data = data, ...)
}

as_factors <- function(fit) {
  find <- function(part) {
    if (is_call_to(part, c("factor", "as.factor", "relevel")) && is.name(part[[2]])) {
      return(as.character(part[[2]]))
    }
    if (is.call(part)) unlist(lapply(as.list(part)[-1], find))
  }
  intersect(unlist(lapply(formulas_of(fit), find)), predictors_of(fit))
}

# The basis is the link of the expected outcome, for one trial. With `epred`, it is that outcome itself.
emm_basis.stanserve_fit <- function(object, trms, xlev, grid, epred = FALSE, ...) {
  if (any(vapply(formulas_of(object), function(each) "ar" %in% setdiff(all.names(each), all.vars(each)), NA))) {
    stop_with("invalid_request", "With ar(), an expected outcome depends on the rows before it, so emmeans has no grid for it.")
  }
  data <- model.frame.stanserve_fit(object)
  trials <- trials_of(object)
  if (is.null(trials)) trials <- 1
  usual <- which.max(rep_len(eval(trials, data, baseenv()), nrow(data)))
  for (name in setdiff(all.vars(formulas_of(object)[[1]][[2]]), c(names(grid), "pi"))) grid[[name]] <- data[[name]][usual]
  draws <- outcome_draws(object, "y_mean", grid, re_formula = NA)
  categories <- if (length(dim(draws)) == 3) dimnames(draws)[[3]]
  draws <- matrix(draws, nrow(draws)) / rep(eval(trials, grid, baseenv()), each = nrow(draws))
  link <- if (is.null(object$job[["link"]])) family_record(object$client, object$job$family)$links[[1]] else object$job[["link"]]
  misc <- list()
  if (!is.null(categories)) {
    misc$ylevs <- stats::setNames(list(categories), find_response.stanserve_fit(object)[1])
  } else if (!epred && !link %in% c("identity", "softplus")) {
    draws[] <- stats::make.link(link)$linkfun(draws)
    misc <- emmeans::.std.link.labels(list(family = object$job$family, link = link), misc)
  }
  list(
    X = diag(ncol(draws)), bhat = colMeans(draws), nbasis = matrix(NA), V = stats::cov(draws),
    dffun = function(k, dfargs) Inf, dfargs = list(), misc = misc, post.beta = draws
  )
}
