# R's values as the JSON that the service reads.

to_json <- function(value, na = "string", auto_unbox = TRUE) {
  jsonlite::toJSON(value, digits = I(17), na = na, auto_unbox = auto_unbox, null = "null", json_verbatim = TRUE)
}

# R's defaults, for code that makes text of numbers as the options say.
PLAIN_NUMBERS <- list(OutDec = ".", digits = 7, scipen = 0)

# Unlike format() and paste(), this is exact and heeds no option.
number_text <- function(numbers) sprintf("%.17g", as.numeric(numbers))

as_object <- function(values) {
  values <- Filter(Negate(is.null), as.list(values))
  if (length(values) == 0) structure(list(), names = character()) else values
}

refuse_times <- function(value, name) {
  if (inherits(value, c("Date", "POSIXt", "difftime"))) {
    stop_with("invalid_data", paste(name, "holds dates or durations. Convert them to numbers in a unit of your choice."))
  }
}

sizes_of <- function(value) if (is.array(value)) dim(value) else if (length(value) != 1) length(value)

# A factor becomes its codes from 1, and a complex number a last axis of two. The service names any NA.
stan_value <- function(value, name) {
  refuse_times(value, name)
  if (is.data.frame(value)) value <- do.call(cbind, lapply(value, stan_value, name))
  if (is.factor(value)) value <- as.integer(value)
  if (is.list(value)) {
    is_tuple <- identical(names(value), as.character(seq_along(value)))
    return(lapply(if (is_tuple) value else unname(value), stan_value, name))
  }
  if (is.complex(value)) value <- array(c(Re(value), Im(value)), c(sizes_of(value), 2))
  if (length(dim(value)) < 2) as.vector(value) else array(as.vector(value), unname(dim(value)))
}

stan_data <- function(data) {
  if (length(data) > 0 && (!is.list(data) || is.null(names(data)) || !all(nzchar(names(data))))) {
    stop_with("invalid_data", "`data` must be a data frame, or a list with a name for each input.")
  }
  to_json(as_object(Map(stan_value, unclass(data), names(data))))
}

# Only the formula's columns leave this computer.
formula_columns <- function(formula, data) {
  if (!is.list(data) || length(data) == 0) stop_with("invalid_data", "A formula needs a data frame as `data`.")
  named <- tryCatch(all.vars(str2lang(formula)), error = function(error) character())
  used <- intersect(named, names(data))
  as.list(data)[if (length(used) > 0) used else 1]
}

# Returns the field `table`.
formula_table <- function(columns) {
  Map(columns, names(columns), f = function(column, name) {
    refuse_times(column, name)
    if (NCOL(column) > 1) stop_with("invalid_data", paste("Column", name, "is a matrix. Give each column a name."))
    if (is.numeric(column) && !all(is.na(column))) {
      return(to_json(as.vector(column), auto_unbox = FALSE))
    }
    to_json(as.vector(column), na = "null", auto_unbox = FALSE)
  })
}

# Returns the fields `data` and `coords`. The service matches the columns to the model's inputs, and fills in sizes.
model_table <- function(client, model, data, columns) {
  cells <- Map(data, names(data), f = function(column, name) {
    if (name %in% c(unlist(columns), names(model$inputs))) refuse_times(column, name)
    if (is.numeric(column) || is.factor(column)) number_text(column) else as.character(column)
  })
  lines <- utils::capture.output(utils::write.csv(as.data.frame(cells, check.names = FALSE), row.names = FALSE))
  request <- list(model = model$id, csv = paste(lines, collapse = "\n"), columns = as_object(lapply(columns, I)), decimal = ".")
  filled <- send_json(client, "tables", "POST", to_json(request))
  list(data = filled$data, coords = as_object(filled$coords))
}
