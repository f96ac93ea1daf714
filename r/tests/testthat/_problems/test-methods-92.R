# Extracted from test-methods.R:92

# setup ------------------------------------------------------------------------
library(testthat)
test_env <- simulate_test_env(package = "stanserve", path = "..")
attach(test_env, warn.conflicts = FALSE)

# prequel ----------------------------------------------------------------------
skip_if(Sys.getenv("STANSERVE_URL") == "", "STANSERVE_URL names no service")
quiet_fit <- function(...) suppressWarnings(stanserve_fit(..., seed = 1), classes = "stanserve_warning")
expect_near <- function(found, expected, tolerance) expect_lt(max(abs(unlist(found) - unlist(expected))), tolerance)

# test -------------------------------------------------------------------------
skip_if_not_installed("marginaleffects")
skip_if_not_installed("emmeans")
formula <- case ~ education + age + factor(spontaneous)
fit <- stanserve_fit(formula, infert, family = binomial, seed = 1, iter_sampling = 500)
classical <- glm(formula, binomial, infert)
for (ask in list(marginaleffects::avg_slopes, function(model) marginaleffects::predictions(model, newdata = marginaleffects::datagrid(model = model, age = 30)))) {
    expect_near(as.data.frame(ask(fit))[c("estimate", "conf.low")], as.data.frame(ask(classical))[c("estimate", "conf.low")], 0.05)
  }
means <- function(model) emmeans::emmeans(model, "spontaneous")
expect_near(summary(means(fit), type = "response")[[2]], summary(means(classical), type = "response")[[2]], 0.03)
expect_near(summary(pairs(means(fit)))$estimate, summary(pairs(means(classical)))$estimate, 0.15)
counts <- transform(esoph, alcgp = paste(alcgp), n = ncases + ncontrols)
herd <- stanserve_fit(ncases | trials(n) ~ alcgp + (1 | agegp), counts, family = binomial, seed = 1, iter_sampling = 500)
expect_equal(summary(emmeans::emmeans(herd, "alcgp"))$emmean[1], median(as_draws(herd)$Intercept))
expect_equal(nrow(marginaleffects::avg_comparisons(herd)), 3)
expect_equal(nrow(marginaleffects::predictions(herd, newdata = marginaleffects::datagrid(alcgp = unique))), 4)
