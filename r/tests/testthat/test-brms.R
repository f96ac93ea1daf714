skip_if(Sys.getenv("STANSERVE_URL") == "", "STANSERVE_URL names no service")
skip_if_not_installed("brms")

# Returns the fit, and the options that the service ran it with.
sampled <- function(...) {
  fit <- suppressWarnings(stanserve_brm(mpg ~ wt, mtcars, ..., chains = 2, iter = 400, seed = 1))
  job <- send_json(stanserve_client(), "jobs", query = list(limit = 1))$jobs[[1]]
  list(fit = fit, options = job$options)
}

test_that("the sampler's arguments are obeyed", {
  found <- sampled(init_r = 0.5, save_warmup = TRUE, adapt_delta = 0.97, cores = 2, refresh = 0)
  expect_equal(found$options[c("inits", "adapt_delta")], list(inits = 0.5, adapt_delta = 0.97))
  expect_equal(brms::ndraws(found$fit), 400)
  expect_equal(posterior::ndraws(brms::as_draws_array(found$fit, inc_warmup = TRUE)), 800)
  expect_equal(sampled(inits = "0")$options$inits, 0)
})

test_that("initial values may come from a function, which may take the chain's number", {
  sigmas <- function(found) vapply(found$options$inits, function(own) as.numeric(own$sigma), 0)
  expect_equal(sigmas(sampled(init = function() list(b = array(-5, 1), sigma = 3))), c(3, 3))
  expect_equal(sigmas(sampled(init = function(chain_id) list(b = -5, sigma = chain_id))), c(1, 2))
})

test_that("any other argument is refused by name", {
  refused <- list(
    list(pars = "b"), list(stan_model_args = list()), list(backend = "mock"), list(algorithm = "meanfield"),
    list(init = "zero"), list(init = 0, inits = 1),
    list(init = 0, init_r = 1), list(control = list(adapt_delta = 0.9), adapt_delta = 0.8)
  )
  for (arguments in refused) {
    expect_error(do.call(sampled, arguments), names(rev(arguments))[1], class = "stanserve_invalid_request")
  }
})

test_that("a decimal comma does not reach the program", {
  usual <- sampled()$fit
  earlier <- options(OutDec = ",", digits = 2)
  on.exit(options(earlier))
  expect_identical(as.matrix(sampled()$fit), as.matrix(usual))
})

test_that("update and kfold fit again on the service", {
  fit <- sampled(control = list(adapt_delta = 0.9), backend = "cmdstanr")$fit
  wider <- suppressWarnings(update(fit, . ~ . + hp, newdata = mtcars[1:20, ], iter = 600, seed = 1))
  expect_equal(brms::fixef(wider)[, 1], coef(lm(mpg ~ wt + hp, mtcars[1:20, ])), tolerance = 0.05, ignore_attr = TRUE)
  expect_equal(c(nobs(wider), brms::ndraws(wider)), c(20, 600))
  expect_equal(send_json(stanserve_client(), "jobs", query = list(limit = 1))$jobs[[1]]$options$adapt_delta, 0.9)
  set.seed(1)
  folded <- suppressMessages(brms::kfold(fit, K = 4))
  expect_equal(folded$estimates["elpd_kfold", 1], suppressWarnings(loo(fit))$estimates["elpd_loo", 1], tolerance = 0.06)
  expect_error(update(fit, pars = "b"), "pars", class = "stanserve_invalid_request")
})

test_that("a file is read in place of a fit, as in brms", {
  path <- tempfile()
  rows <- function(data, ...) nobs(suppressMessages(suppressWarnings(stanserve_brm(mpg ~ wt, data, ..., iter = 200, file = path))))
  expect_equal(c(rows(mtcars), rows(mtcars[32:1, ][-1, ])), c(32, 32))
  first <- readRDS(paste0(path, ".rds"))
  rows(mtcars, file_refit = "on_change")
  expect_identical(as.matrix(readRDS(first$file)), as.matrix(first))
  rows(transform(mtcars, wt = -wt), file_refit = "on_change")
  expect_gt(brms::fixef(readRDS(first$file))["wt", 1], 0)
})
