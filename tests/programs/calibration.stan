// The models of calibration.py: a hierarchy if k is 0, and otherwise a regression with noise tau.
data {
  int k, J, is_centred;
  matrix[J, k] x;
  vector[J] y, sigma;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector[k] slopes;
  vector<offset=(is_centred ? 0 : mu), multiplier=(is_centred ? 1 : tau)>[k ? 0 : J] theta;
}
model {
  [mu, tau] ~ normal(0, 5);
  slopes ~ normal(0, 5);
  theta ~ normal(mu, tau);
  if (k) y ~ normal(mu + x * slopes, tau);
  else y ~ normal(theta, sigma);
}
