skip_if(Sys.getenv("STANSERVE_URL") == "", "STANSERVE_URL names no service")
coin <- list(n = 10, x = c(FALSE, TRUE, rep(FALSE, 7), TRUE))

test_that("a formula agrees with lm, under R's own order of levels", {
  cars <- transform(mtcars, cyl = factor(cyl, c(8, 6, 4)))
  fit <- stanserve_fit(mpg ~ wt + cyl, cars, seed = 1)
  classical <- lm(mpg ~ wt + cyl, cars)
  rows <- summary(fit, "b", quantiles = c(0.05, 0.95), above = 0)
  expect_equal(rows$variable, c("Intercept", "wt", "cyl[6]", "cyl[4]"))
  expect_lt(max(abs(rows$mean - coef(classical)) / rows$sd), 0.2)
  expect_equal(mean(as_draws(fit)$wt), rows$mean[2])
  expect_equal(posterior::ndraws(posterior::as_draws_array(fit)), 4000)
  new <- data.frame(wt = 3, cyl = "6")
  expect_equal(predict(fit, new, type = "mean")$mean, unname(predict(classical, new)), tolerance = 0.01)
  expect_equal(row.names(predict(fit, cars[c(9, 2), ])), c("Merc 230", "Mazda RX4 Wag"))
  expect_output(print(stanserve_job(fit$job$id)), "Converged: yes")
  expect_true(stanserve_fit(am ~ wt, mtcars, family = binomial, priors = c(wt = "normal(0, 50)"), seed = 1)$job$converged)
})

test_that("R's data arrives as it is", {
  program <- "
    data { array[2, 3, 2] int a; matrix[2, 3] m; vector[1] one; array[3] int f; real exact; real endless;
           matrix[2, 0] none; array[2] vector[2] listed; complex z; matrix[1, 1] cell; }
    generated quantities { array[2, 3, 2] int a2 = a; matrix[2, 3] m2 = m; real rest = one[1] + f[3] + listed[2, 1] + get_imag(z);
                           int same = exact == 0.1 + 0.2 && is_inf(endless) && cell[1, 1] == pi(); }"
  data <- list(
    a = array(1:12, c(2, 3, 2)), m = matrix(1:6 / 8, 2, dimnames = list(c("p", "q"), NULL)), one = c(named = 1000),
    f = factor(c("b", "c", "a"), c("c", "b", "a")), exact = 0.1 + 0.2, endless = -Inf, none = matrix(0, 2, 0),
    listed = list(c(1, 2), c(30, 4)), z = 1 + 200i, cell = matrix(pi)
  )
  means <- summary(stanserve_fit(program, data))$mean
  expect_equal(means[1:20], c(1:12, 1:6 / 8, 1233, 1))
})

test_that("a data frame fills a named model's inputs", {
  fit <- stanserve_fit("linear_regression", mtcars, columns = list(x = c("wt", "hp"), y = "mpg"), seed = 1)
  expect_equal(summary(fit, "A[wt,mpg]")$mean, coef(lm(mpg ~ wt + hp, mtcars))[["wt"]], tolerance = 0.05)
  expect_equal(predict(stanserve_fit("bernoulli", coin), list(n = 1, x = 0), variables = "x_rep")$mean, 0.25, tolerance = 0.2)
})

test_that("problems and doubts are conditions with classes", {
  expect_error(stanserve_fit("normal", list(n = 2, x = c(1, NA))), "x\\[2\\]", class = "stanserve_invalid_data")
  expect_error(stanserve_fit("normal", list(n = 1, x = Sys.Date())), "dates", class = "stanserve_invalid_data")
  expect_error(stanserve_fit(Ozone ~ Wind, airquality), "Row 5, column Ozone", class = "stanserve_error")
  expect_error(stanserve_fit(y ~ g, data.frame(y = 1:4, g = c("a", NA, "b", "a"))), "Row 2", class = "stanserve_error")
  expect_warning(stanserve_fit(Ozone ~ Wind, airquality, drop_missing = TRUE), "37 of 153", class = "stanserve_warning")
  expect_error(stanserve_fit("model { x }"), class = "stanserve_invalid_program")
  expect_error(stanserve_fit(am ~ wt, mtcars, family = quasibinomial), "no family", class = "stanserve_invalid_request")
  expect_warning(stanserve_fit("bernoulli", coin, iter_sampling = 2, chains = 1), class = "stanserve_convergence_warning")
  client <- stanserve_client(Sys.getenv("STANSERVE_CLOSED_URL", "127.0.0.1:1"), "s3cret", patience = 0.1)
  expect_error(stanserve_job("x", client), class = "stanserve_unavailable")
  expect_false(grepl("s3cret", rawToChar(serialize(client, NULL, ascii = TRUE))))
})

test_that("a warning that only informs casts no doubt", {
  raised <- expect_warning(stanserve_fit(mpg ~ wt, mtcars, prior_only = TRUE, seed = 1), "priors alone", class = "stanserve_warning")
  expect_false(inherits(raised, "stanserve_convergence_warning"))
})

test_that("a prediction's dropped row keeps its place and its name", {
  fit <- stanserve_fit(mpg ~ wt + (1 | cyl), mtcars, seed = 1)
  new <- data.frame(wt = c(2, NA, 5), cyl = c(4, 6, 12), row.names = c("light", "unknown", "heavy"))
  predicted <- function(...) {
    withCallingHandlers(predict(fit, new, type = "mean", drop_missing = TRUE, ...), stanserve_warning = function(condition) {
      if (!inherits(condition, "stanserve_convergence_warning")) invokeRestart("muffleWarning")
    })
  }
  rows <- expect_no_warning(predicted())
  expect_equal(row.names(rows), row.names(new))
  expect_equal(rows$mean > 20, c(TRUE, NA, FALSE))
  expect_equal(vapply(as.data.frame(predicted(summary = FALSE))[1:3], anyNA, NA, USE.NAMES = FALSE), c(FALSE, TRUE, FALSE))
})

test_that("a point estimate predicts the expected outcome, with no interval", {
  fit <- suppressWarnings(stanserve_fit(mpg ~ wt, mtcars, method = "optimize", seed = 1))
  expect_warning(rows <- predict(fit, mtcars[1:3, ]), "no intervals")
  expect_equal(rows$mean, unname(fitted(lm(mpg ~ wt, mtcars))[1:3]), tolerance = 0.005)
  expect_true(all(is.na(rows[c("sd", "q2.5", "q97.5")])))
})

test_that("the service's cross-validation of a long table is the package's, and either format gives the same draws", {
  set.seed(1)
  long <- data.frame(x = rnorm(5001), g = c("=a", "\u00e9", "b"), y = rnorm(5001))
  fit <- suppressWarnings(stanserve_fit(y ~ x + g, long, seed = 1, chains = 1, iter_sampling = 150, effort = 1))
  ours <- suppressWarnings(loo(fit))
  theirs <- suppressWarnings(loo::loo(log_lik(fit), r_eff = 1))
  expect_true(all(is.na(ours$pointwise[, "mcse_elpd_loo"])))
  expect_equal(ours$estimates, theirs$estimates, tolerance = 1e-4)
  expect_equal(dim(ours), dim(theirs))
  expect_lt(max(abs(loo_compare(ours, theirs)[, "elpd_diff"])), 0.1)
  expect_output(print(ours), "150 by 5001")
  expect_equal(stanserve:::draws_table(fit, NULL, "csv"), stanserve:::draws_table(fit, NULL))
})

test_that("work is deleted by its label, or one fit at a time", {
  fits <- lapply(c("a", "b"), function(study) stanserve_fit("bernoulli", coin, labels = list(r_study = study), seed = 1))
  expect_equal(stanserve_delete(label = "r_study=a", dry_run = TRUE)$ids, fits[[1]]$job$id)
  expect_length(stanserve_delete(label = "r_study=a", older_than = as.difftime(1, units = "hours"))$ids, 0)
  expect_error(stanserve_delete(label = character(), older_than = 0), "empty")
  expect_equal(stanserve_delete(label = c(r_study = "a"))$ids, fits[[1]]$job$id)
  stanserve_delete(fits[[2]])
  for (fit in fits) expect_error(stanserve_job(fit$job$id), class = "stanserve_not_found")
})

test_that("an interrupt cancels the job, and the generator is left alone", {
  skip_on_os("windows")
  set.seed(1)
  before <- .Random.seed
  fit <- stanserve_fit("bernoulli", coin, iter_warmup = 1e9, wait = FALSE)
  expect_identical(.Random.seed, before)
  system(sprintf("(sleep 1; kill -INT %d)", Sys.getpid()), wait = FALSE)
  expect_identical(tryCatch(stanserve_wait(fit), interrupt = function(condition) "interrupted"), "interrupted")
  expect_error(stanserve_wait(fit), class = "stanserve_canceled")
})

test_that("brms gets a fit that its own methods accept", {
  skip_if_not_installed("brms")
  fit <- stanserve_brm(mpg ~ wt + (1 + wt | cyl), mtcars, seed = 1, prior = brms::prior(normal(0, 1), sd), iter = 3000)
  expect_s3_class(fit, "brmsfit")
  expect_equal(brms::ndraws(fit), 6000)
  expect_true("r_cyl[4,wt]" %in% posterior::variables(fit) && !"z_1[1,1]" %in% posterior::variables(fit))
  expect_lt(summary(fit)$fixed["wt", "u-95% CI"], 0)
  expect_equal(suppressWarnings(brms::loo(fit))$estimates["elpd_loo", 1], -79, tolerance = 0.05)
  expect_s3_class(brms::pp_check(fit, ndraws = 5), "ggplot")
  expect_equal(mean(brms::posterior_predict(fit, data.frame(wt = 3, cyl = 6))), 20, tolerance = 0.1)
})
