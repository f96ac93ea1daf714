// A logistic regression with an intercept for each group, written centred or not.
data {
  int<lower=0> n, groups;
  array[n] int<lower=1, upper=groups> group;
  vector[n] x;
  array[n] int<lower=0, upper=1> y;
  int<lower=0, upper=1> centred;
}
parameters {
  real mu, slope;
  real<lower=0> tau;
  vector<offset=(centred ? 0 : mu), multiplier=(centred ? 1 : tau)>[groups] level;
}
model {
  [mu, slope, tau] ~ normal(0, 2.5);
  level ~ normal(mu, tau);
  y ~ bernoulli_logit(level[group] + slope * x);
}
