skip_if(Sys.getenv("STANSERVE_URL") == "", "STANSERVE_URL names no service")

with_options <- function(chosen, code) {
  earlier <- options(chosen)
  on.exit(options(earlier))
  code
}

quiet_fit <- function(...) suppressWarnings(stanserve_fit(..., seed = 1), classes = "stanserve_warning")

expect_as_lm <- function(formula, data, ...) {
  rows <- summary(quiet_fit(formula, data, ...), "b")
  expect_lt(max(abs(rows$mean - coef(lm(formula, data))) / rows$sd), 0.25)
  rows$variable
}

test_that("contrasts that choose a baseline are obeyed", {
  looms <- warpbreaks
  contrasts(looms$tension) <- contr.treatment(3, base = 2)
  expect_equal(expect_as_lm(breaks ~ tension, looms), c("Intercept", "tension[L]", "tension[H]"))
  with_options(list(contrasts = c("contr.SAS", "contr.treatment")), {
    expect_as_lm(breaks ~ wool * tension, transform(warpbreaks, wool = paste(wool), tension = ordered(tension)))
    expect_as_lm(mpg ~ factor(cyl), transform(mtcars, cyl = cyl / 3))
    # The last level is that of the rows that are fitted.
    expect_as_lm(breaks ~ tension, transform(warpbreaks, breaks = ifelse(tension == "H", NA, breaks)), drop_missing = TRUE)
  })
})

test_that("other contrasts are refused, with a way out that works", {
  expect_way_out <- function(formula, data, reason) {
    earlier <- options("contrasts")
    on.exit(options(earlier))
    refusal <- expect_error(stanserve_fit(formula, data), reason, class = "stanserve_invalid_data")
    eval(str2lang(sub(".*first run: ", "", conditionMessage(refusal))))
    expect_as_lm(formula, data)
  }
  ranked <- transform(warpbreaks, tension = ordered(tension))
  expect_way_out(breaks ~ tension, ranked, "tension.*ordered.*contr.poly")
  expect_way_out(breaks ~ factor(tension), ranked, "contr.poly")
  expect_error(stanserve_fit(breaks ~ (tension | wool), ranked), "contr.poly")
  expect_error(stanserve_fit(breaks ~ 0 + wool + tension, ranked), "contr.poly")
  expect_error(stanserve_fit(breaks ~ factor(), ranked), "nothing in its brackets", class = "stanserve_error")
  summed <- warpbreaks
  contrasts(summed$tension) <- contr.sum(3)
  expect_way_out(breaks ~ tension, summed, "tension has contrasts of its own")
  with_options(list(contrasts = c("contr.sum", "contr.poly")), {
    expect_way_out(mpg ~ factor(cyl), mtcars, "contr.sum")
    expect_error(stanserve_fit(mpg ~ am, transform(mtcars, am = am == 1)), "contr.sum")
  })
  contrasts(summed$tension) <- contr.treatment(3, base = 2)
  expect_error(stanserve_fit(breaks ~ tension, summed[summed$tension != "M", ]), "baseline M")
})

test_that("contrasts are no obstacle where R would not use them", {
  ranked <- transform(warpbreaks, tension = ordered(tension), wool = ordered(wool))
  expect_as_lm(breaks ~ 0 + tension, ranked)
  expect_s3_class(quiet_fit(weight ~ Time + (1 | Chick), ChickWeight), "stanserve_fit")
  expect_s3_class(quiet_fit(wool ~ breaks, ranked, family = "bernoulli"), "stanserve_fit")
  fit <- stanserve_fit(breaks ~ tension, warpbreaks, seed = 1)
  expect_equal(predict(fit, ranked[c(1, 10), ], type = "mean")$mean, c(36.4, 26.4), tolerance = 0.02)
})

test_that("a logical is a factor, with R's baseline", {
  cars <- transform(mtcars, am = am == 1)
  expect_as_lm(mpg ~ 0 + am + wt, cars)
  with_options(list(contrasts = c("contr.SAS", "contr.poly")), expect_as_lm(mpg ~ am, cars))
})

test_that("text has R's order of levels", {
  for (labels in list(c("9", "10", "11"), c("a", "B", "c"), c("\u00e9", "f", "z"))) {
    looms <- transform(warpbreaks, tension = labels[tension])
    expect_as_lm(breaks ~ tension, looms)
    expect_as_lm(breaks ~ factor(tension), looms)
  }
})

test_that("options for printing numbers change nothing that is sent", {
  ask <- function() {
    fit <- stanserve_fit(mpg ~ I(wt / 1.23456789), mtcars, seed = 100000, adapt_delta = 0.912345, wait = FALSE)
    utils::capture.output(fit <- stanserve_wait(fit, progress = TRUE), type = "message")
    line <- stanserve_fit("linear_regression", mtcars, columns = list(x = "wt", y = "mpg"), seed = 1)
    list(fit$job$formula, summary(fit, quantiles = c(0.0512, 0.95), above = 37.2345), summary(line, above = 1e20))
  }
  expect_identical(with_options(list(digits = 2, OutDec = ",", scipen = -5), ask()), ask())
})

test_that("an argument that would have no effect is refused", {
  fit <- stanserve_fit(mpg ~ wt, mtcars, seed = 1)
  coin <- stanserve_fit("bernoulli", list(n = 1, x = 1), seed = 1)
  expect_error(summary(fit, probs = 0.1), "probs", class = "stanserve_invalid_request")
  expect_error(as_draws(fit, inc_warmup = TRUE), "inc_warmup", class = "stanserve_invalid_request")
  expect_error(predict(fit, variables = "log_lik"), "variables", class = "stanserve_invalid_request")
  expect_error(predict(coin, type = "mean"), "type", class = "stanserve_invalid_request")
  expect_error(stanserve_fit("bernoulli", list(n = 1, x = 1), columns = list(x = "a")), "columns", class = "stanserve_invalid_request")
})

test_that("a dot, bases, comparisons and dates mean what they do in lm", {
  cars <- transform(mtcars[c("mpg", "wt", "hp", "cyl")], day = as.Date("2020-01-01") + (1:32)^2, id = NA)
  expect_as_lm(mpg ~ . - cyl - hp + poly(hp, 2) + relevel(factor(cyl), "6") + I(wt > pi), cars[-6])
  expect_equal(quiet_fit(mpg ~ . - id, cars)$job$formula, "mpg ~ wt + hp + cyl + day - id")
})

test_that("a large table goes as a data set, with its types, and is not left behind", {
  skip_if_not_installed("nanoparquet")
  set.seed(1)
  rows <- data.frame(x = rnorm(3e4), dose = factor(sample(c(10, 2), 3e4, TRUE), c(10, 2)), day = as.Date("2020-01-01") + 0:2)
  rows$y <- rows$x + (rows$dose == 2) + rnorm(3e4)
  rows$x[5] <- NA
  expect_true(is_sent_apart(formula_table(rows)))
  expect_equal(expect_as_lm(y ~ x + dose + day, rows, drop_missing = TRUE), c("Intercept", "x", "dose[2]", "day"))
  expect_error(stanserve_fit(y ~ x + dose + day, rows), "Row 5, column x is missing")
  expect_length(send_json(stanserve_client(), "datasets", query = list(label = "stanserve=temporary"))$datasets, 0)
})
