# The connection to a service: requests that are safe to repeat, and problems as conditions.

stanserve_client <- function(url = Sys.getenv("STANSERVE_URL", "http://127.0.0.1:8000"),
                             api_key = Sys.getenv("STANSERVE_API_KEY"), patience = 120) {
  url <- sub("/+$", "", if (grepl("://", url, fixed = TRUE)) url else paste0("http://", url))
  structure(list(url = url, patience = patience, key = hidden_key(api_key)), class = "stanserve_client")
}

# Fits hold their client and are often saved, so a key stays in this session and the client only names it.
session <- new.env(parent = emptyenv())

hidden_key <- function(api_key) {
  name <- unique_text()
  session[[name]] <- trimws(api_key)
  name
}

print.stanserve_client <- function(x, ...) {
  cat("<stanserve client for ", x$url, ">\n", sep = "")
  invisible(x)
}

# It must not draw from R's generator, which would change the user's results.
unique_text <- function() {
  paste(Sys.info()[["nodename"]], format(Sys.time(), "%s%OS6"), basename(tempfile("")), sep = "-")
}

stop_with <- function(code, detail, problem = list()) {
  stop(errorCondition(detail, code = code, problem = problem, class = c(paste0("stanserve_", code), "stanserve_error")))
}

without_warnings <- function(codes, code) {
  withCallingHandlers(code, stanserve_warning = function(condition) if (condition$code %in% codes) invokeRestart("muffleWarning"))
}

random_seed <- function() sample.int(.Machine$integer.max, 1)

# Returns the response. With `path`, its body is saved there. `parquet` is a file to send in place of a `body`.
send <- function(client, route, method = "GET", body = NULL, query = list(), wait = 0, path = NULL, parquet = NULL) {
  key <- if (is.null(session[[client$key]])) Sys.getenv("STANSERVE_API_KEY") else session[[client$key]]
  # A service that has never answered is more likely absent than restarting.
  patience <- if (isTRUE(session[[client$url]])) client$patience else min(client$patience, 3)
  # httr2 would round a number as options(digits) says.
  query <- lapply(query, function(value) if (is.numeric(value)) number_text(value) else value)
  request <- httr2::request(paste0(client$url, "/v1/", route)) |>
    httr2::req_method(method) |>
    httr2::req_url_query(!!!query, .multi = "explode") |>
    httr2::req_headers(`Idempotency-Key` = unique_text(), Prefer = paste0("wait=", number_text(wait))) |>
    httr2::req_error(is_error = function(response) FALSE) |>
    httr2::req_retry(
      max_seconds = ceiling(patience), max_tries = 1000, retry_on_failure = TRUE, backoff = function(tries) min(0.1 * 2^tries, 2),
      is_transient = function(response) httr2::resp_status(response) %in% c(429, 502, 503, 504)
    )
  if (nzchar(key)) request <- httr2::req_auth_bearer_token(request, key)
  if (!is.null(body)) request <- httr2::req_body_raw(request, charToRaw(enc2utf8(body)), "application/json")
  if (!is.null(parquet)) request <- httr2::req_body_file(request, parquet, "application/vnd.apache.parquet")
  if (!is.null(parquet) && interactive()) request <- httr2::req_progress(request, "up")
  response <- tryCatch(httr2::req_perform(request, path = path), httr2_failure = function(error) {
    stop_with("unavailable", paste0("No service answers at ", client$url, ". Start one with `stanserve serve`."))
  })
  session[[client$url]] <- TRUE
  if (httr2::resp_status(response) < 300) {
    return(response)
  }
  if (!identical(httr2::resp_content_type(response), "application/problem+json")) {
    stop_with("unavailable", paste(client$url, "answered", httr2::resp_status(response), "and does not look like stanserve."))
  }
  problem <- httr2::resp_body_json(response)
  stop_with(problem$code, problem$detail, problem)
}

send_json <- function(...) httr2::resp_body_json(send(...))
