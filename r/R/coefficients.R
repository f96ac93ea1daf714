# A formula's coefficients, in the shapes that lm and lme4 give them. Estimates are posterior means.

output_names <- function(fit) names(send_json(fit$client, job_route(fit, "model"))$outputs)

FIXED <- c("threshold", "b")

# Returns some outputs' means, by label.
posterior_means <- function(fit, outputs) {
  rows <- httr2::resp_body_json(send(fit$client, job_route(fit, "summary")), simplifyVector = TRUE)$variables
  places <- match(sub("\\[.*", "", rows$name), outputs)
  if (all(is.na(places))) stop_with("invalid_request", paste0("The fit did not keep ", outputs[length(outputs)], "."))
  stats::setNames(as.numeric(rows$mean), rows$label)[order(places, na.last = NA)]
}

# Without the brackets, b would be the coefficient of a column that is called b.
whole <- function(outputs) paste0(outputs, "[]")

fixed_draws <- function(fit) {
  labels <- names(posterior_means(fit, FIXED))
  draws_matrix(fit, whole(intersect(FIXED, output_names(fit))))[, labels, drop = FALSE]
}

fixef.stanserve_fit <- function(object, ...) {
  refuse_more("fixef", ...)
  posterior_means(formula_fit(object, "fixef"), FIXED)
}

ranef.stanserve_fit <- function(object, ...) {
  refuse_more("ranef", ...)
  fit <- formula_fit(object, "ranef")
  if (!"group_effect" %in% output_names(fit)) stop_with("invalid_request", "The formula has no term with a bar, such as (1 | group).")
  effects <- posterior_means(fit, "group_effect")
  groups <- list()
  # A level may hold any character, so the labels of the sds, sd(term|group), tell where each level begins.
  for (stem in sub("^sd\\((.*)\\)$", "\\1", names(posterior_means(fit, "group_sd")))) {
    own <- effects[startsWith(names(effects), paste0(stem, "["))]
    group <- sub(".*\\|", "", stem)
    if (is.null(groups[[group]])) groups[[group]] <- data.frame(row.names = substr(names(own), nchar(stem) + 2, nchar(names(own)) - 1))
    groups[[group]][[sub("\\|[^|]*$", "", stem)]] <- unname(own)
  }
  groups
}

coef.stanserve_fit <- function(object, ...) {
  refuse_more("coef", ...)
  fit <- formula_fit(object, "coef")
  fixed <- fixef.stanserve_fit(fit)
  if (!"group_effect" %in% output_names(fit)) {
    return(fixed)
  }
  lapply(ranef.stanserve_fit(fit), function(effects) {
    sums <- effects[0]
    for (term in union(names(fixed), names(effects))) {
      sums[[term]] <- (if (term %in% names(fixed)) fixed[[term]] else 0) + if (term %in% names(effects)) effects[[term]] else 0
    }
    sums
  })
}

vcov.stanserve_fit <- function(object, correlation = FALSE, ...) {
  refuse_more("vcov", ...)
  (if (correlation) stats::cor else stats::cov)(fixed_draws(formula_fit(object, "vcov")))
}

confint.stanserve_fit <- function(object, parm, level = 0.95, ...) {
  refuse_more("confint", ...)
  if (!is.numeric(level) || length(level) != 1 || !isTRUE(level > 0 && level < 1)) stop_with("invalid_request", "`level` must be between 0 and 1.")
  is_named <- !missing(parm) && is.character(parm)
  draws <- if (is_named) draws_matrix(stanserve_wait(object), parm) else fixed_draws(formula_fit(object, "confint"))
  if (!missing(parm) && (!is_named || all(parm %in% colnames(draws)))) draws <- draws[, parm, drop = FALSE]
  shares <- c(1 - level, 1 + level) / 2
  ends <- t(apply(draws, 2, stats::quantile, shares))
  colnames(ends) <- paste(format(100 * shares, trim = TRUE, scientific = FALSE, digits = 3), "%")
  ends
}
