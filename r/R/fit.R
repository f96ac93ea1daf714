# Submitting a job, and waiting for it.

INFORMATIVE <- c(
  "approximate", "chain_restarted", "heavy_tail", "max_treedepth", "negative_mean", "new_groups", "not_estimable",
  "old_syntax", "prior_only", "prior_sensitive", "rows_dropped", "stanc", "started_again", "summaries_held",
  "table_read", "unused_data"
)
FIELDS <- c("method", "seed", "keep_draws", "timeout", "retention", "webhook", "prior_only", "drop_missing")

stanserve_fit <- function(model, data = list(), ..., family = NULL, link = NULL, priors = NULL, columns = NULL,
                          inputs = list(), variables = NULL, dims = NULL, coords = NULL, labels = NULL, wait = TRUE,
                          progress = interactive(), client = stanserve_client()) {
  request <- model_fields(model)
  more <- c(family_fields(model, family, link), list(priors = prior_list(priors), dims = lapply(dims, I), labels = as.list(labels)))
  if (!is.null(request$formula)) {
    if (length(columns) + length(inputs) > 0) stop_with("invalid_request", "A formula takes neither `columns` nor `inputs`.")
    request <- c(request, table_fields(client, request$formula, data, more$family, coords))
  } else if (is.data.frame(data)) {
    route <- paste(c("models", if (!is.null(request$model)) utils::URLencode(request$model, reserved = TRUE)), collapse = "/")
    described <- if (is.null(request$model)) send_json(client, route, "POST", to_json(request)) else send_json(client, route)
    request <- c(request, model_table(client, described, data, columns))
    request$data[names(inputs)] <- Map(stan_value, inputs, names(inputs))
  } else {
    if (length(columns) > 0) stop_with("invalid_request", "`columns` goes with a data frame, and not with a list.")
    request$data <- stan_data(c(unclass(data), inputs))
  }
  request$coords[names(coords)] <- coord_lists(coords)
  fit <- submit(client, c(request, Filter(length, more)), variables, list(...))
  fit$call <- match.call()
  if (!is.null(request$formula)) fit$data <- with_orders(formula_columns(request$formula, data), request$coords, attr(data, "row.names"))
  if (wait) stanserve_wait(fit, progress) else fit
}

model_fields <- function(model) {
  if (inherits(model, "formula") || is.list(model)) {
    return(list(formula = formula_text(model)))
  }
  if (!is.character(model) || length(model) == 0) {
    stop_with("invalid_request", "`model` must be a formula, a model's name, Stan code, or the path of a .stan file.")
  }
  text <- paste(model, collapse = "\n")
  if (grepl("{", text, fixed = TRUE)) {
    return(list(program = text))
  }
  if (endsWith(text, ".stan")) program_files(text) else if (grepl("~", text)) list(formula = text) else list(model = text)
}

# Returns a .stan file with those that it includes, which are looked for in its folder, as stanc does.
program_files <- function(path) {
  read <- function(file) paste(readLines(file, warn = FALSE, encoding = "UTF-8"), collapse = "\n")
  if (!file.exists(path)) stop_with("not_found", paste("There is no file", path))
  includes <- list()
  gather <- function(text) {
    directives <- regmatches(text, gregexpr("(?m)^\\s*#include\\s+(\"[^\"]+\"|<[^>]+>|\\S+)", text, perl = TRUE))[[1]]
    for (name in gsub("^\\s*#include\\s+[\"<]?(\\./|/)?|[\">]$", "", directives)) {
      file <- file.path(dirname(path), name)
      if (is.null(includes[[name]]) && file.exists(file)) gather(includes[[name]] <<- read(file))
    }
    text
  }
  list(program = gather(read(path)), includes = as_object(includes))
}

submit <- function(client, request, variables, arguments) {
  if (length(arguments) > 0 && (is.null(names(arguments)) || !all(nzchar(names(arguments))))) {
    stop_with("invalid_request", "Give each option a name, as in `chains = 2`.")
  }
  arguments <- lapply(arguments, function(value) if (inherits(value, "stanserve_fit")) value$job$id else value)
  is_field <- names(arguments) %in% FIELDS
  if (!is.null(variables)) request$variables <- I(variables)
  request <- c(request, arguments[is_field], list(options = as_object(arguments[!is_field])))
  new_fit(client, post_with_table(client, "jobs", request))
}

new_fit <- function(client, job) structure(list(client = client, job = job), class = "stanserve_fit")

job_route <- function(fit, ...) paste("jobs", fit$job$id, ..., sep = "/")

stanserve_job <- function(id, client = stanserve_client()) {
  new_fit(client, send_json(client, paste0("jobs/", utils::URLencode(id, reserved = TRUE))))
}

own_route <- function(work, ...) if (inherits(work, "stanserve_batch")) batch_route(work, ...) else job_route(work, ...)

stanserve_cancel <- function(fit) {
  record <- send_json(fit$client, own_route(fit, "cancel"), "POST")
  invisible(if (inherits(fit, "stanserve_batch")) replace(fit, "batch", list(record)) else new_fit(fit$client, record))
}

stanserve_delete <- function(fit = NULL, label = NULL, older_than = NULL, status = NULL, dry_run = FALSE, client = stanserve_client()) {
  if (!isTRUE(dry_run) && !isFALSE(dry_run)) stop_with("invalid_request", "`dry_run` must be TRUE or FALSE.")
  if (!is.null(fit)) {
    if (!inherits(fit, c("stanserve_fit", "stanserve_batch")) || dry_run || !is.null(c(label, older_than, status))) {
      stop_with("invalid_request", "Give one fit or batch alone, or else say what to delete with `label` or `older_than`.")
    }
    send(fit$client, own_route(fit), "DELETE")
    return(invisible())
  }
  # A filter that is empty or NA would be left out of the query, and so delete more.
  for (filter in list(label, older_than, status)) {
    if (!is.null(filter) && (length(filter) == 0 || anyNA(filter))) stop_with("invalid_request", "A filter must not be empty or NA.")
  }
  if (!is.null(names(label))) label <- paste0(names(label), "=", label)
  if (inherits(older_than, "difftime")) older_than <- as.numeric(older_than, units = "secs")
  query <- list(label = label, older_than = older_than, status = status, dry_run = tolower(dry_run))
  httr2::resp_body_json(send(client, "work", "DELETE", query = query), simplifyVector = TRUE)
}

stanserve_wait <- function(fit, progress = interactive()) {
  if (isTRUE(fit$has_ended)) {
    return(fit)
  }
  bar <- if (progress) utils::txtProgressBar(style = 3, file = stderr())
  on.exit(if (progress) close(bar))
  withCallingHandlers(
    repeat {
      fit$job <- send_json(fit$client, job_route(fit), wait = if (progress) 0.25 else 30)
      if (progress) utils::setTxtProgressBar(bar, fit$job$progress$fraction)
      if (!fit$job$status %in% c("queued", "running")) break
    },
    interrupt = function(condition) try(stanserve_cancel(fit), silent = TRUE)
  )
  if (fit$job$status == "canceled") stop_with("canceled", paste("Job", fit$job$id, "was canceled."))
  if (fit$job$status == "failed") stop_with(fit$job$error$code, fit$job$error$detail, fit$job$error)
  for (notice in fit$job$warnings) {
    kind <- if (!notice$code %in% INFORMATIVE) "stanserve_convergence_warning"
    warning(warningCondition(notice$message, code = notice$code, class = c(kind, "stanserve_warning")))
  }
  fit$has_ended <- TRUE
  fit
}
