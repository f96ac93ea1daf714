# Questions that the service answers from a fit's draws.

stanserve_effects <- function(fit, of = NULL, kind = "difference", by = NULL, newdata = NULL, weights = NULL, at = NULL,
                              groups = "known", ...) {
  values <- lapply(at, function(own) I(if (inherits(own, c("Date", "POSIXt"))) date_text(own) else as.vector(own)))
  options <- list(
    of = if (!is.null(of)) I(as.character(of)), kind = kind, by = if (!is.null(by)) I(by), weights = weights,
    at = if (length(values) > 0) values, groups = groups
  )
  if (inherits(fit, "stanserve_batch")) {
    return(table_over_fits(fit, "effects", newdata, c(options, list(...)), c(by, weights)))
  }
  fit <- formula_fit(fit, "stanserve_effects")
  request <- list(method = "effects", fit = fit$job$id)
  if (!is.null(newdata)) {
    used <- union(names(formula_columns(fit$job$formula, newdata)), intersect(c(by, weights), names(newdata)))
    request$table <- formula_table(as.list(newdata)[used])
  }
  stanserve_wait(submit(fit$client, request, NULL, c(options, list(...))))
}

stanserve_checks <- function(fit, outcome = NULL) {
  fit <- stanserve_wait(fit)
  reply <- send(fit$client, job_route(fit, "checks"), query = as_object(list(outcome = outcome)))
  httr2::resp_body_json(reply, simplifyVector = TRUE)
}

stanserve_report <- function(fit, file) {
  fit <- stanserve_wait(fit)
  writeBin(httr2::resp_body_raw(send(fit$client, job_route(fit, "report"))), file)
  invisible(file)
}
