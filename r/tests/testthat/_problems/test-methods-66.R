# Extracted from test-methods.R:66

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "stanserve", path = "..")
attach(test_env, warn.conflicts = FALSE)

# prequel ----------------------------------------------------------------------
skip_if(Sys.getenv("STANSERVE_URL") == "", "STANSERVE_URL names no service")
quiet_fit <- function(...) suppressWarnings(stanserve_fit(..., seed = 1), classes = "stanserve_warning")
expect_near <- function(found, expected, tolerance) expect_lt(max(abs(unlist(found) - unlist(expected))), tolerance)

# test -------------------------------------------------------------------------
skip_if_not_installed("brms")
flowers <- transform(iris, Species = ordered(Species, rev(levels(Species))))
fit <- quiet_fit(Species ~ Sepal.Width, flowers, family = brms::cumulative("probit"))
expect_named(coef(fit), c("threshold[virginica|versicolor]", "threshold[versicolor|setosa]", "Sepal.Width"))
