// A regression on raw, correlated inputs, with flat priors.
data {
  int<lower=0> n, k;
  matrix[n, k] x;
  vector[n] y;
}
parameters {
  real intercept;
  vector[k] slopes;
  real<lower=0> sigma;
}
model {
  y ~ normal_id_glm(x, intercept, slopes, sigma);
}
