data {
  int<lower=1> n;
  vector[n] y;
}
parameters {
  real mu;
  real<lower=0> omega;
  real<lower=0, upper=1> shock;
  real<lower=0, upper=1 - shock> memory;
}
model {
  vector[n] scale;
  scale[1] = 1;
  for (t in 2 : n) scale[t] = sqrt(omega + shock * square(y[t - 1] - mu) + memory * square(scale[t - 1]));
  omega ~ exponential(1);
  y ~ normal(mu, scale);
}
