# One fit of a formula for each part of a table, and one table of answers from them all.

stanserve_batch <- function(model, data, by, ..., family = NULL, link = NULL, priors = NULL, coords = NULL, labels = NULL,
                            wait = TRUE, progress = interactive(), client = stanserve_client()) {
  request <- c(model_fields(model), family_fields(model, family, link), list(priors = prior_list(priors), labels = as.list(labels)))
  if (is.null(request$formula)) stop_with("invalid_request", "stanserve_batch() fits a formula to each part of a data frame.")
  keys <- part_columns(data, by)
  # A dot leaves out the columns that make the parts.
  others <- as.list(data)[union(setdiff(names(data), by), intersect(by, unlist(lapply(parsed_formulas(request$formula), all.vars))))]
  request <- c(request, table_fields(client, request$formula, others, request$family, coords), list(by = I(by)))
  request$table[by] <- formula_table(keys)
  request$coords[names(coords)] <- coord_lists(coords)
  batch <- submit_batch(client, request, list(...))
  if (wait) warn_of_items(await_batch(batch, progress)) else batch
}

part_columns <- function(data, by) {
  if (!is.list(data)) stop_with("invalid_data", "A batch needs a data frame.")
  if (!is.character(by) || length(by) == 0) stop_with("invalid_request", "`by` names the columns whose values make the parts.")
  for (name in setdiff(by, names(data))) stop_with("invalid_data", paste0("The table has no column ", name, "."))
  as.list(data)[by]
}

submit_batch <- function(client, request, arguments) {
  if (length(arguments) > 0 && (is.null(names(arguments)) || !all(nzchar(names(arguments))))) {
    stop_with("invalid_request", "Give each option a name, as in `chains = 2`.")
  }
  is_field <- names(arguments) %in% c(FIELDS, "variables")
  request[names(arguments)[is_field]] <- arguments[is_field]
  request$options <- as_object(arguments[!is_field])
  record <- post_with_table(client, "batches", request)
  structure(list(client = client, batch = record), class = "stanserve_batch")
}

batch_route <- function(batch, ...) paste("batches", batch$batch$id, ..., sep = "/")

await_batch <- function(batch, progress = interactive()) {
  is_running <- function() batch$batch$status %in% c("queued", "running")
  if (!is_running()) {
    return(batch)
  }
  bar <- if (progress) utils::txtProgressBar(max = batch$batch$total, style = 3, file = stderr())
  on.exit(if (progress) close(bar))
  withCallingHandlers(
    while (is_running()) {
      batch$batch <- send_json(batch$client, batch_route(batch), wait = if (progress) 0.25 else 30)
      if (progress) utils::setTxtProgressBar(bar, batch$batch$total - batch$batch$counts$queued - batch$batch$counts$running)
    },
    interrupt = function(condition) try(send(batch$client, batch_route(batch, "cancel"), "POST"), silent = TRUE)
  )
  batch
}

batch_warning <- function(code, ...) {
  kind <- if (endsWith(code, "not_converged")) "stanserve_convergence_warning"
  warning(warningCondition(paste0(...), code = code, class = c(kind, "stanserve_warning")))
}

warn_of_items <- function(batch) {
  record <- batch$batch
  for (notice in record$warnings) batch_warning(notice$code, notice$message)
  if (record$counts$failed > 0) {
    job <- send_json(batch$client, "jobs", query = list(batch = record$id, status = "failed", limit = 1))$jobs[[1]]
    part <- paste(record$by, job$labels[unlist(record$by)], sep = "=", collapse = ", ")
    batch_warning("items_failed", record$counts$failed, " of ", record$total, " parts failed. For ", part, ": ", job$error$detail)
  }
  if (record$not_converged > 0) batch_warning("not_converged", record$not_converged, " of ", record$total, " fits did not converge.")
  batch
}

print.stanserve_batch <- function(x, ...) {
  record <- send_json(x$client, batch_route(x))
  counts <- c(unlist(record$counts), `not converged` = record$not_converged)
  cat("<stanserve batch ", record$id, ": ", record$formula, ", by ", paste(record$by, collapse = ", "), ">\n", sep = "")
  cat(paste(counts[counts > 0], names(counts)[counts > 0], collapse = ", "), "\n", sep = "")
  invisible(x)
}

batch_rows <- function(batch, part, query = list()) {
  httr2::resp_body_json(send(batch$client, batch_route(batch, part), query = as_object(query)), simplifyVector = TRUE)$rows
}

summary.stanserve_batch <- function(object, variables = NULL, quantiles = NULL, above = NULL, ...) {
  refuse_more("summary", ...)
  rows <- batch_rows(await_batch(object), "summary", list(variables = variables, quantiles = quantiles, above = above))
  if (length(rows) == 0) stop_with("not_ready", "No part of the batch was fitted.")
  if (!is.null(rows[["label"]])) rows$label <- ifelse(is.na(rows$label), rows$name, rows$label)
  rows[setdiff(names(rows), c("item", "name"))]
}

# Returns the ended batch that ran each fit on its own rows. It has the labels and the retention of the fits.
over_fits <- function(batch, method, newdata, arguments, more_columns = NULL) {
  record <- await_batch(batch)$batch
  request <- list(method = method, fit = record$id, labels = record$labels, retention = record$retention)
  if (!is.null(newdata)) {
    keys <- part_columns(newdata, unlist(record$by))
    used <- c(names(keys), names(formula_columns(record$formula, newdata)), intersect(more_columns, names(newdata)))
    request$table <- formula_table(as.list(newdata)[unique(used)])
  }
  done <- await_batch(submit_batch(batch$client, request, arguments))
  for (notice in done$batch$warnings) if (notice$code != "no_fit") batch_warning(notice$code, notice$message)
  done
}

with_warning_of_errors <- function(rows, what) {
  rows$error <- as.character(rows$error)
  errors <- rows$error[!is.na(rows$error)]
  if (length(errors) > 0) batch_warning("no_result", length(errors), " ", what, ": see `error`. The first: ", errors[1])
  rows
}

predict.stanserve_batch <- function(object, newdata, level = 0.95, groups = "known", ...) {
  if (!is.data.frame(newdata)) stop_with("invalid_data", "`newdata` must be a data frame.")
  arguments <- list(level = level, groups = groups, ...)
  # Nothing reads the summaries of the items' own outputs, which take most of the time.
  if (!isTRUE(arguments$keep_draws) && is.null(arguments$variables)) arguments$variables <- I(character())
  rows <- batch_rows(over_fits(object, "generate", newdata, arguments), "predictions")
  numbers <- lapply(c("mean", "mean_lower", "mean_upper", "lower", "upper"), function(name) {
    # For categories, each has a column.
    own <- if (is.data.frame(rows[[name]])) rows[[name]] else list(rows[[name]])
    stats::setNames(lapply(own, as.numeric), if (is.null(names(own))) name else paste0(name, "[", names(own), "]"))
  })
  new_groups <- vapply(rows$new_groups, function(own) if (length(own) > 0) paste(own, collapse = ", ") else NA_character_, "")
  added <- c(unlist(numbers, recursive = FALSE), list(new_groups = new_groups, converged = rows$converged, error = rows$error))
  is_taken <- names(newdata) %in% names(added)
  names(newdata)[is_taken] <- paste0("table:", names(newdata)[is_taken])
  newdata[names(added)] <- added
  with_warning_of_errors(newdata, "rows have no prediction")
}

table_over_fits <- function(...) with_warning_of_errors(summary.stanserve_batch(over_fits(...)), "parts have no result")

loo.stanserve_batch <- function(x, ...) {
  refuse_more("loo", ...)
  table_over_fits(x, "evaluate", NULL, list())
}
