# Extracted from test-methods.R:12

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "stanserve", path = "..")
attach(test_env, warn.conflicts = FALSE)

# prequel ----------------------------------------------------------------------
skip_if(Sys.getenv("STANSERVE_URL") == "", "STANSERVE_URL names no service")
quiet_fit <- function(...) suppressWarnings(stanserve_fit(..., seed = 1), classes = "stanserve_warning")
expect_near <- function(found, expected, tolerance) expect_lt(max(abs(unlist(found) - unlist(expected))), tolerance)

# test -------------------------------------------------------------------------
cars <- transform(mtcars, b = wt, cyl = factor(cyl, c(8, 6, 4)))
fit <- stanserve_fit(log(mpg) ~ b + cyl, cars, seed = 1)
classical <- lm(log(mpg) ~ b + cyl, cars)
expect_named(coef(fit), c("Intercept", "b", "cyl[6]", "cyl[4]"))
expect_near(coef(fit), coef(classical), 0.02)
expect_near(vcov(fit, correlation = TRUE), cov2cor(vcov(classical)), 0.06)
