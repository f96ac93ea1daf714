# The order of each column's levels, under which the service codes a formula as R would.
# The service compares every level with the first, so that order is all there is to say about contrasts.

# Returns `coords`. `columns` are those that the formula uses.
formula_levels <- function(formula, columns) {
  orders <- lapply(Filter(is.factor, columns), levels)
  formulas <- parsed_formulas(formula)
  if (length(formulas) > 0) {
    left <- formulas[[1]][[2]]
    if (is_call_to(left, "|")) left <- left[[2]]
    outcome <- Filter(is_labels, columns[intersect(all.vars(left), names(columns))])
    orders[names(outcome)] <- lapply(outcome, own_order)
    factors <- unlist(lapply(right_sides(formulas, names(columns)), factors_of, columns), recursive = FALSE)
    chosen <- predictor_orders(factors, Filter(function(column) !all(is.na(column)), columns))
    orders[names(chosen)] <- chosen
  }
  # The service takes these two for missing values.
  orders <- lapply(orders, function(order) order[!is.na(order) & order != ""])
  as_object(lapply(Filter(length, orders), I))
}

# The service takes text such as 2020-03-31 for a date, unless it is given an order.
is_labels <- function(column) is.character(column) && !all(is.na(column) | grepl("^[0-9]{4}-[0-9]{2}-[0-9]{2}", column))

own_order <- function(column) if (is.factor(column)) levels(column) else sort(unique(as.vector(column)))

is_call_to <- function(expression, names) is.call(expression) && deparse1(expression[[1]]) %in% names

# Returns a variable's values if R takes it for a factor, and otherwise NULL.
factor_values <- function(variable, columns) {
  may_be_factor <- is.name(variable) || (is_call_to(variable, c("factor", "as.factor")) && length(variable) == 2)
  if (!may_be_factor || !all(all.vars(variable) %in% names(columns))) {
    return(NULL)
  }
  values <- tryCatch(eval(variable, columns, baseenv()), error = function(error) NULL)
  if (is.factor(values)) values else if (is_labels(values) || is.logical(values)) factor(values)
}

# Lists the factors among the predictors, with those before a bar, and says of each whether R uses its contrasts.
factors_of <- function(side, columns) {
  terms <- terms_of(side)
  coding <- attr(terms, "factors") # By variable and term: 1 for contrasts, and 2 for a column a level.
  if (length(coding) == 0) {
    return(list())
  }
  variables <- as.list(attr(terms, "variables"))[-1]
  values <- lapply(variables, factor_values, columns)
  is_factor <- !vapply(values, is.null, NA)
  # Without an intercept, model.matrix gives the first factor a column for every level.
  if (attr(terms, "intercept") == 0) coding[utils::head(which(coding > 0 & is_factor), 1)] <- 2
  own <- lapply(which(is_factor), function(place) {
    list(variable = variables[[place]], values = values[[place]], has_contrasts = any(coding[place, ] == 1))
  })
  bars <- Filter(function(variable) is_call_to(variable, c("|", "||")), variables)
  c(own, unlist(lapply(bars, function(bar) factors_of(bar[[2]], columns)), recursive = FALSE))
}

predictor_orders <- function(factors, columns) {
  if (length(factors) == 0 || length(unique(lengths(columns))) > 1) {
    return(list())
  }
  is_fitted <- Reduce(`&`, lapply(columns, Negate(is.na)))
  orders <- list()
  contrasted <- list()
  for (each in factors) {
    source <- if (is.name(each$variable)) each$variable else each$variable[[2]]
    leading <- if (each$has_contrasts) contrast_order(each, is_fitted)
    is_moved <- is.unsorted(match(leading, levels(each$values)))
    if (!is.name(source)) {
      if (is_moved) refuse_coding(each$variable, "cannot be given another baseline. Make it a column of its own.")
      next
    }
    name <- as.character(source)
    column <- columns[[name]]
    if (each$has_contrasts) {
      if (!is.null(contrasted[[name]]) && !identical(contrasted[[name]], leading)) {
        refuse_coding(each$variable, paste("has other contrasts than", name, "has elsewhere. Write it one way throughout."))
      }
      contrasted[[name]] <- leading
    }
    if (is_moved) {
      # A level's text has only 15 digits of a number, so the cells themselves are sent.
      cells <- as.vector(column)[match(leading, each$values)]
      orders[[name]] <- union(cells, own_order(column))
      if (is.logical(column)) orders[[name]] <- as.character(orders[[name]])
    } else if (is_labels(column) && is.null(orders[[name]])) {
      orders[[name]] <- own_order(column)
    }
  }
  orders
}

# Returns the baseline and then the level of each coefficient, or refuses contrasts that are not of that kind.
contrast_order <- function(predictor, is_fitted) {
  values <- predictor$values
  present <- levels(droplevels(values[is_fitted]))
  if (length(present) < 2) {
    return(present)
  }
  own <- attr(values, "contrasts")
  contrasts <- if (is.null(own)) getOption("contrasts")[[1 + is.ordered(values)]] else own
  levels <- if (is.character(contrasts)) present else levels(values)
  coding <- as.matrix(if (is.character(contrasts)) get(contrasts, asNamespace("stats"), mode = "function")(levels) else contrasts)
  is_treatment <- ncol(coding) == length(levels) - 1 && all(coding %in% 0:1, colSums(coding) == 1, rowSums(coding) <= 1)
  if (!is_treatment) refuse_contrasts(predictor, contrasts)
  baseline <- levels[rowSums(coding) == 0]
  if (!baseline %in% present) {
    refuse_coding(predictor$variable, paste0("has the baseline ", baseline, ", which no fitted row has. Choose another."))
  }
  c(baseline, levels[apply(coding, 2, which.max)])
}

refuse_coding <- function(variable, reason) stop_with("invalid_data", paste(deparse1(variable), reason))

refuse_contrasts <- function(predictor, contrasts) {
  column <- paste0("data$", deparse1(as.name(all.vars(predictor$variable)[1]), backtick = TRUE))
  if (!is.null(attr(predictor$values, "contrasts"))) {
    cause <- "has contrasts of its own"
    way_out <- sprintf('contrasts(%s) <- "contr.treatment"', column)
  } else if (is.ordered(predictor$values)) {
    cause <- paste("is ordered, so R codes it with", contrasts)
    way_out <- sprintf("%s <- factor(%s, ordered = FALSE)", column, column)
  } else {
    cause <- paste("is coded with", contrasts, "under options(contrasts)")
    way_out <- 'options(contrasts = c("contr.treatment", "contr.poly"))'
  }
  refuse_coding(predictor$variable, paste0(
    cause, ", but stanserve_fit() can only compare each level with a baseline. stanserve_brm() takes any contrasts. ",
    "For a baseline, first run: ", way_out
  ))
}
