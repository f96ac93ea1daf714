data {
  int<lower=0> n;
  int<lower=1> k;
  matrix[n, k] x;
  array[n] int<lower=0, upper=1> y;
}
parameters {
  real intercept;
  vector[k] slopes;
}
model {
  intercept ~ normal(0, 5);
  slopes ~ normal(0, 2);
  y ~ bernoulli_logit_glm(x, intercept, slopes);
}
