// Partial pooling of many estimates with known errors, written centred or not.
data {
  int<lower=0> J;
  vector[J] y, sigma;
  int<lower=0, upper=1> centred;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector<offset=(centred ? 0 : mu), multiplier=(centred ? 1 : tau)>[J] theta;
}
model {
  mu ~ normal(0, 5);
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
  y ~ normal(theta, sigma);
}
