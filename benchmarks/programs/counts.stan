// Overdispersed counts with an exposure.
data {
  int<lower=0> n;
  int<lower=1> k;
  matrix[n, k] x;
  vector[n] log_exposure;
  array[n] int<lower=0> y;
}
parameters {
  vector[k] slopes;
  real<lower=0> phi;
}
model {
  slopes ~ student_t(4, 0, 1);
  phi ~ gamma(2, 0.1);
  y ~ neg_binomial_2_log(log_exposure + x * slopes, phi);
}
