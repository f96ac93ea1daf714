// A hierarchy that is non-centred by its declaration.
data {
  int<lower=0> J;
  vector[J] y;
}
parameters {
  real mu;
  real<lower=0> tau;
  vector<offset=mu, multiplier=tau>[J] theta;
}
model {
  tau ~ cauchy(0, 5);
  theta ~ normal(mu, tau);
  y ~ normal(theta, 1);
}
