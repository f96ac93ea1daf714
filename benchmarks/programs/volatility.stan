// Stochastic volatility, with a latent value for each day.
data {
  int<lower=1> n;
  vector[n] y;
}
parameters {
  real mu;
  real<lower=-1, upper=1> phi;
  real<lower=0> sigma;
  vector[n] shock;
}
model {
  vector[n] h = sigma * shock;
  h[1] /= sqrt(1 - square(phi));
  for (t in 2 : n) h[t] += phi * h[t - 1];
  [mu, sigma] ~ cauchy(0, 5);
  (phi + 1) / 2 ~ beta(20, 1.5);
  shock ~ std_normal();
  y ~ normal(0, exp((mu + h) / 2));
}
