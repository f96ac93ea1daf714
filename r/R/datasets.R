# Sends a request's table: as JSON if it is small, and otherwise as a data set that lasts until the request is answered.

MOST_LISTED_CELLS <- 1e5

post_with_table <- function(client, route, request) {
  table <- request[["table"]]
  if (is_sent_apart(table)) {
    request$dataset <- upload_table(client, table)
    on.exit(try(send(client, paste0("datasets/", request$dataset), "DELETE"), silent = TRUE))
    request$table <- NULL
  } else if (!is.null(table)) {
    request$table <- lapply(table, column_json)
  }
  send_json(client, route, "POST", to_json(as_object(request[lengths(request) > 0 | names(request) == "variables"])))
}

column_json <- function(column) {
  to_json(column, na = if (is.numeric(column) && !all(is.na(column))) "string" else "null", auto_unbox = FALSE)
}

# In JSON, the service says what is wrong with columns that are uneven or of another type.
is_sent_apart <- function(table) {
  is_plain <- vapply(table, typeof, "") %in% c("double", "integer", "logical", "character")
  sum(lengths(table)) > MOST_LISTED_CELLS && all(is_plain) && length(unique(lengths(table))) == 1 &&
    requireNamespace("nanoparquet", quietly = TRUE)
}

# Returns the id. The retention clears up after a session that is killed, unless the service keeps everything for less.
upload_table <- function(client, table) {
  file <- tempfile(fileext = ".parquet")
  on.exit(unlink(file))
  columns <- lapply(table, function(column) if (is.character(column)) enc2utf8(column) else column)
  nanoparquet::write_parquet(list2DF(stats::setNames(columns, enc2utf8(names(columns)))), file)
  upload <- function(...) send_json(client, "datasets", "POST", query = list(label = "stanserve=temporary", ...), parquet = file)$id
  tryCatch(upload(retention = "1d"), stanserve_invalid_request = function(error) {
    if (startsWith(conditionMessage(error), "retention")) upload() else stop(error)
  })
}
