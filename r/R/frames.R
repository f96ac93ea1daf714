# What a formula's fit was fitted to, and fitting it again.

# Returns the finished fit, or refuses one that has no formula.
formula_fit <- function(fit, method) {
  if (is.null(fit$job$formula) || !is.null(fit$job$fit)) {
    stop_with("invalid_request", paste0(method, "() is for the fit of a formula. summary() and as_draws() suit any job."))
  }
  stanserve_wait(fit)
}

formulas_of <- function(fit) parsed_formulas(fit$job$formula)

# Returns a data frame whose labels are factors in the order of the fit's levels.
with_orders <- function(columns, orders, rows = NULL) {
  for (name in intersect(names(orders), names(columns))) {
    if (is.character(columns[[name]]) || is.factor(columns[[name]])) {
      columns[[name]] <- factor(columns[[name]], unlist(orders[[name]]), ordered = is.ordered(columns[[name]]))
    }
  }
  structure(columns, class = "data.frame", row.names = if (is.null(rows)) seq_len(NROW(columns[[1]])) else rows)
}

# Returns every row, with those that were dropped. A fit that was found by its id gets them from the service.
whole_data <- function(fit) {
  if (!is.null(fit[["data"]])) {
    return(fit[["data"]])
  }
  request <- httr2::resp_body_json(send(fit$client, job_route(fit, "request")), simplifyVector = TRUE)
  with_orders(request$table, request$coords)
}

# A column that is taken out of a dot is empty, and drops no row.
are_fitted <- function(data) {
  is_missing <- function(column) as.vector(is.na(column)) | (is.character(column) & !nzchar(trimws(column)))
  !Reduce(`|`, Filter(Negate(all), lapply(data, is_missing)), logical(nrow(data)))
}

model.frame.stanserve_fit <- function(formula, ...) {
  data <- whole_data(formula_fit(formula, "model.frame"))
  data[are_fitted(data), , drop = FALSE]
}

nobs.stanserve_fit <- function(object, ...) sum(are_fitted(whole_data(formula_fit(object, "nobs"))))

formula.stanserve_fit <- function(x, ...) stats::as.formula(formulas_of(formula_fit(x, "formula"))[[1]], globalenv())

# Returns the columns that the population's terms use.
predictors_of <- function(fit) {
  population <- function(side) {
    if (is_call_to(side, c("+", "("))) {
      return(unlist(lapply(as.list(side)[-1], population)))
    }
    if (is_call_to(side, "-")) {
      return(if (length(side) == 3) population(side[[2]]))
    }
    if (is_call_to(side, c("|", "||"))) population(side[[2]]) else if (!is_call_to(side, "ar")) all.vars(side)
  }
  intersect(unlist(lapply(formulas_of(fit), function(each) population(each[[3]]))), names(whole_data(fit)))
}

# Returns the expression for the number of trials, or NULL.
trials_of <- function(fit) {
  left <- formulas_of(fit)[[1]][[2]]
  outcome <- outcome_of(formulas_of(fit)[[1]])
  find <- function(part) if (is_call_to(part, "trials")) part[[2]] else if (is_call_to(part, c("|", "+"))) c(find(part[[2]]), find(part[[3]]))[[1]]
  if (is_call_to(outcome, "cbind")) call("+", outcome[[2]], outcome[[3]]) else find(left)
}

has_categories <- function(fit) !is.null(family_record(fit$client, fit$job$family)$categories)

# Returns each row's outcome on the scale of posterior_predict().
observed_outcome <- function(fit) {
  data <- whole_data(fit)
  outcome <- outcome_of(formulas_of(fit)[[1]])
  # The service has checked the formula against its grammar, so this calls only functions such as log().
  y <- eval(if (is_call_to(outcome, "cbind")) outcome[[2]] else outcome, data, baseenv())
  if (is.character(y) || is.factor(y)) {
    y <- as.factor(y)
    numbers <- suppressWarnings(as.numeric(levels(y)))
    y <- if (!has_categories(fit)) as.integer(y) - 1 else if (anyNA(numbers)) as.integer(y) else numbers[y]
  }
  stats::setNames(ifelse(are_fitted(data), as.numeric(y), NA), row.names(data))
}

update.stanserve_fit <- function(object, formula., ..., evaluate = TRUE) {
  call <- object$call
  if (is.null(call)) stop_with("invalid_request", "A fit from stanserve_job() has no call to update. Use stanserve_fit().")
  if (!missing(formula.)) {
    if (is.null(object$job$formula)) stop_with("invalid_request", "This fit has no formula to update.")
    formulas <- formulas_of(object)
    changes <- if (inherits(formula., "brmsformula")) brms_formulas(formula.) else lapply(c(formula.), stats::as.formula)
    for (place in seq_along(changes)) formulas <- with_change(formulas, changes[[place]], is_first = place == 1)
    # A family in the old bf() would be lost with it.
    if (is.null(call$family)) call[c("family", "link")] <- list(object$job$family, object$job[["link"]])
    call$model <- formula_text(formulas)
  }
  changes <- as.list(match.call(expand.dots = FALSE)$...)
  if (length(changes) > 0 && (is.null(names(changes)) || !all(nzchar(names(changes))))) {
    stop_with("invalid_request", "Give each change a name, as in `chains = 2`.")
  }
  names(changes)[names(changes) == "newdata"] <- "data"
  if ("family" %in% names(changes)) call$link <- NULL
  call[names(changes)] <- changes
  if (evaluate) eval(call, parent.frame()) else call
}

# A change is to the formula of the parameter that it names, such as sigma, and otherwise to the outcome's.
with_change <- function(formulas, change, is_first) {
  named <- if (length(change) == 3) Position(function(each) identical(each[[2]], change[[2]]), formulas) else 1
  if (is.na(named) && !is_first) {
    return(c(formulas, change))
  }
  place <- if (is.na(named)) 1 else named
  formulas[[place]] <- stats::update(stats::as.formula(formulas[[place]]), change)
  formulas
}
