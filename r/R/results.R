# What a fit gives.

print.stanserve_fit <- function(x, ...) {
  job <- send_json(x$client, job_route(x))
  if (job$status == "succeeded") {
    cat(httr2::resp_body_string(send(x$client, job_route(x, "summary"), query = list(format = "text"))))
  } else {
    cat("<stanserve job ", job$id, ": ", job$status, ">\n", job$error$detail, if (!is.null(job$error)) "\n", sep = "")
  }
  invisible(x)
}

# A generic makes its methods take `...`, where a slip in a name would go unnoticed.
refuse_more <- function(method, ...) {
  if (...length() > 0) {
    name <- c(names(list(...)), "")[1]
    stop_with("invalid_request", paste0(method, "() of a fit does not take ", if (nzchar(name)) paste0("`", name, "`.") else "so many arguments."))
  }
}

summary.stanserve_fit <- function(object, variables = NULL, quantiles = NULL, above = NULL, derive = NULL, ...) {
  refuse_more("summary", ...)
  fit <- stanserve_wait(object)
  query <- as_object(list(variables = variables, quantiles = quantiles, above = above, derive = derive))
  rows <- httr2::resp_body_json(send(fit$client, job_route(fit, "summary"), query = query), simplifyVector = TRUE)$variables
  variable <- if (is.null(rows$label)) rows$name else ifelse(is.na(rows$label), rows$name, rows$label)
  data.frame(variable, lapply(rows[setdiff(names(rows), c("name", "label"))], as.numeric), check.names = FALSE)
}

as_draws.stanserve_fit <- function(x, variables = NULL, ...) {
  refuse_more("as_draws", ...)
  table <- as.data.frame(draws_table(stanserve_wait(x), variables), optional = TRUE)
  posterior::as_draws_df(table[!endsWith(names(table), "__") | (names(table) == "lp__" & is.null(variables))])
}

# Returns a matrix with a row a draw. Its columns are the counters, any statistics, and the labelled variables.
draws_table <- function(fit, variables, format = if (requireNamespace("nanoparquet", quietly = TRUE)) "parquet" else "csv") {
  path <- tempfile()
  on.exit(unlink(path))
  query <- as_object(list(format = format, labels = "true", variables = variables))
  send(fit$client, job_route(fit, "draws"), query = query, path = path)
  if (format == "parquet") {
    columns <- nanoparquet::read_parquet(path)
    values <- as.numeric(unlist(columns, use.names = FALSE))
    attributes(values) <- list(dim = dim(columns), dimnames = list(NULL, `Encoding<-`(names(columns), "UTF-8")))
    return(values)
  }
  header <- scan(path, "", sep = ",", quote = '"', nlines = 1, na.strings = character(), encoding = "UTF-8", quiet = TRUE)
  header <- sub("^'([-=+@])", "\\1", header) # The apostrophe only guards spreadsheets.
  matrix(scan(path, 0, sep = ",", skip = 1, quiet = TRUE), ncol = length(header), byrow = TRUE, dimnames = list(NULL, header))
}

# The same with only the variables. The attribute `chain` has each draw's.
draws_matrix <- function(fit, variables) {
  table <- draws_table(fit, variables)
  is_own <- seq_len(ncol(table)) > 3 & !endsWith(colnames(table), "__")
  structure(table[, is_own, drop = FALSE], chain = table[, ".chain"])
}

predict.stanserve_fit <- function(object, newdata = NULL, type = c("response", "mean"), summary = TRUE, variables = NULL, ...) {
  fit <- stanserve_wait(object)
  request <- list(method = "generate", fit = fit$job$id)
  is_point <- summary && identical(fit$job$method, "optimize")
  if (!is.null(fit$job$formula)) {
    if (!is.null(variables)) stop_with("invalid_request", "For a formula, `type` takes the place of `variables`.")
    variables <- c(response = "y_rep", mean = "y_mean")[[match.arg(type)]]
    if (is_point) variables <- "y_mean" # The mean of one simulated outcome would be that outcome.
    if (!is.null(newdata)) request$table <- formula_table(formula_columns(fit$job$formula, newdata))
  } else if (!missing(type)) {
    stop_with("invalid_request", "For a model or a program, `variables` takes the place of `type`.")
  } else if (is.data.frame(newdata)) {
    stop_with("invalid_request", "For a model or a program, `newdata` is a list of the inputs that change, with their sizes.")
  } else if (!is.null(newdata)) {
    request$data <- stan_data(newdata)
  }
  predicted <- stanserve_wait(submit(fit$client, request, variables, list(...)))
  if (!summary) {
    return(as_draws.stanserve_fit(predicted))
  }
  rows <- summary.stanserve_fit(predicted)
  if (is_point) {
    rows[setdiff(names(rows), c("variable", "mean"))] <- NA_real_
    text <- "A point estimate gives no intervals. For those, fit with method sample or laplace."
    warning(warningCondition(text, code = "approximate", class = "stanserve_warning"))
  }
  if (is.data.frame(newdata) && nrow(rows) == nrow(newdata)) row.names(rows) <- attr(newdata, "row.names")
  rows
}
