# R's and brms's ways of writing a regression, as the fields of a request.

stanserve_families <- function(client = stanserve_client()) {
  httr2::resp_body_json(send(client, "families"), simplifyVector = TRUE)$families
}

stanserve_priors <- function(model, data, family = NULL, link = NULL, priors = NULL, coords = NULL, drop_missing = FALSE,
                             client = stanserve_client()) {
  request <- c(model_fields(model), family_fields(model, family, link), list(priors = prior_list(priors), drop_missing = drop_missing))
  if (is.null(request$formula)) stop_with("invalid_request", "Priors are previewed for a formula. A fit's job has any model's.")
  request <- c(request, table_fields(client, request$formula, data, request$family, coords))
  request$coords[names(coords)] <- coord_lists(coords)
  found <- post_with_table(client, "tables", request)
  for (note in found$notes) warning(warningCondition(note, code = "table_read", class = "stanserve_warning"))
  unlist(found$priors)
}

refuse_brms <- function(what) stop_with("invalid_request", paste0("stanserve_fit() does not take ", what, ". stanserve_brm() does."))

# `model` is a formula, a list of them, or what brms::bf() makes.
formula_text <- function(model) {
  if (inherits(model, "mvbrmsformula")) refuse_brms("several outcomes")
  formulas <- if (inherits(model, "brmsformula")) brms_formulas(model) else c(model)
  if (length(formulas) == 0 || !all(vapply(formulas, is_call_to, NA, "~"))) {
    stop_with("invalid_request", "A list as `model` must hold formulas, as in list(y ~ x, sigma ~ x).")
  }
  printing <- options(PLAIN_NUMBERS)
  on.exit(options(printing))
  text <- function(formula) paste(trimws(deparse(formula, 500L, control = "digits17")), collapse = " ")
  paste(vapply(formulas, text, ""), collapse = "; ")
}

brms_formulas <- function(model) {
  if (length(model$pfix) > 0) refuse_brms(paste("a fixed value of", names(model$pfix)[1]))
  formulas <- c(list(model$formula), unname(model$pforms))
  for (formula in formulas) {
    if (isTRUE(attr(formula, "nl"))) refuse_brms("a non-linear formula")
    for (name in setdiff(names(attributes(formula)), c("class", ".Environment", "nl", "loop"))) refuse_brms(paste0("`", name, "` in bf()"))
  }
  formulas
}

# Returns the fields `family` and `link`. The service knows which there are.
family_fields <- function(model, family, link) {
  if (inherits(model, "brmsformula") && !is.null(model$family)) {
    if (!is.null(family)) stop_with("invalid_request", "bf() has a family, and so has `family`. Give one.")
    family <- model$family
  }
  if (is.function(family)) family <- if (is.null(link)) family() else do.call(family, list(link = link))
  if (!is.list(family)) {
    return(list(family = if (!is.null(family)) tolower(family), link = link))
  }
  if (!is.null(link) && !identical(link, family$link)) {
    stop_with("invalid_request", paste0("`link` is ", link, ", but the family object has the link ", family$link, ". Give one."))
  }
  if (inherits(family, c("mixfamily", "customfamily"))) refuse_brms("a mixture or a custom family")
  if (inherits(family, "brmsfamily")) {
    usual <- brms::brmsfamily(family$family, family$link)
    for (name in grep("^link_|^threshold$|^refcat$", names(family), value = TRUE)) {
      if (!identical(family[[name]], usual[[name]])) refuse_brms(paste0("a family's `", name, "`"))
    }
  }
  list(family = tolower(family$family), link = family$link)
}

prior_list <- function(priors) {
  if (inherits(priors, "brmsprior")) refuse_brms('brms\'s prior(), but text by name, as in c(b = "normal(0, 1)")')
  as.list(priors)
}

coord_lists <- function(coords) lapply(coords, function(values) I(as.vector(values)))

# Returns the fields `table` and `coords`. `chosen` has the orders that the user gave.
table_fields <- function(client, formula, data, family, chosen) {
  used <- formula_columns(formula, data)
  outcome <- if (length(parsed_formulas(formula)) > 0) outcome_of(parsed_formulas(formula)[[1]])
  if (is.name(outcome) && !is.null(family) && !as.character(outcome) %in% names(chosen)) {
    column <- used[[as.character(outcome)]]
    is_unordered <- is.character(column) || (is.factor(column) && !is.ordered(column))
    if (is_unordered && identical(family_record(client, family)$categories, "ordered")) {
      stop_with("invalid_data", paste0(
        "The ", family, " family needs the order of ", as.character(outcome), ". Make it an ordered factor, with levels from the lowest up."
      ))
    }
  }
  list(table = formula_table(used), coords = formula_levels(formula, used))
}

family_record <- function(client, name) Find(function(each) identical(each$name, name), send_json(client, "families")$families)

outcome_of <- function(formula) if (is_call_to(formula[[2]], "|")) formula[[2]][[2]] else formula[[2]]
