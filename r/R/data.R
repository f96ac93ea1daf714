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
  formulas <- parsed_formulas(formula)
  named <- unlist(lapply(seq_along(formulas), function(place) all.vars(if (place == 1) formulas[[1]] else formulas[[place]][[3]])))
  if (!"." %in% named) {
    used <- intersect(named, names(data))
    return(as.list(data)[if (length(used) > 0) used else 1])
  }
  # A column that is taken out of the dot goes empty, so that the service knows that it exists.
  columns <- as.list(data)
  kept <- unlist(lapply(right_sides(formulas, names(data)), variables_used))
  removed <- setdiff(intersect(named, names(data)), c(all.vars(formulas[[1]][[2]]), kept))
  columns[removed] <- list(rep(NA, NROW(columns[[1]])))
  columns
}

# Returns the formulas that semicolons part, or none if R cannot read them. The service explains a bad formula.
parsed_formulas <- function(text) {
  formulas <- tryCatch(as.list(str2expression(gsub("[\r\n]", " ", text))), error = function(error) list())
  if (all(vapply(formulas, function(each) is_call_to(each, "~") && length(each) == 3, NA))) formulas else list()
}

# Returns the right of each formula, with its dot spelled out as the service spells it.
right_sides <- function(formulas, names) {
  sides <- lapply(formulas, `[[`, 3)
  taken <- c("", "...1", "Unnamed: 0", all.vars(formulas[[1]][[2]]), unlist(lapply(sides, grouping_columns)))
  others <- Reduce(function(sum, name) call("+", sum, name), lapply(setdiff(names, taken), as.name))
  lapply(sides, function(side) do.call(substitute, list(side, list(. = call("(", others)))))
}

grouping_columns <- function(side) {
  if (is_call_to(side, c("|", "||"))) {
    return(all.vars(side[[3]]))
  }
  if (is_call_to(side, "ar")) {
    return(tryCatch(all.vars(match.call(function(time, gr, p) NULL, side)$gr), error = function(error) NULL))
  }
  if (is_call_to(side, c("+", "-", "("))) unlist(lapply(as.list(side)[-1], grouping_columns))
}

terms_of <- function(side) tryCatch(stats::terms(stats::as.formula(call("~", side))), error = function(error) NULL)

variables_used <- function(side) {
  terms <- terms_of(side)
  if (length(attr(terms, "factors")) == 0) {
    return(all.vars(side))
  }
  used <- c(which(rowSums(attr(terms, "factors")) > 0), attr(terms, "offset"))
  unlist(lapply(as.list(attr(terms, "variables"))[-1][used], all.vars))
}

# A time goes in UTC, and to the microsecond if it has a fraction of a second.
date_text <- function(column) {
  if (inherits(column, "Date")) {
    return(format(column, "%Y-%m-%d"))
  }
  sub("[.]0+Z$", "Z", chartr(",", ".", format(as.POSIXct(column), "%Y-%m-%dT%H:%M:%OS6Z", tz = "UTC")))
}

# Returns the field `table`, as plain vectors.
formula_table <- function(columns) {
  Map(columns, names(columns), f = function(column, name) {
    if (inherits(column, c("Date", "POSIXt"))) column <- date_text(column)
    refuse_times(column, name)
    if (NCOL(column) > 1) stop_with("invalid_data", paste("Column", name, "is a matrix. Give each column a name."))
    as.vector(column)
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
