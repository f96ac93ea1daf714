// A regression with correlated varying intercepts and slopes, written as a textbook would.
data {
  int family, n, G;
  vector[n] x, shift, y;
  array[n] int g, trials;
}
parameters {
  vector[2] b;
  real<lower=0> scale;
  real<lower=1> nu;
  vector<lower=0>[2] tau;
  cholesky_factor_corr[2] L;
  matrix[2, G] z;
}
transformed parameters {
  matrix[2, G] u = diag_pre_multiply(tau, L) * z;
  real rho = L[2, 1];
}
model {
  vector[n] eta = shift + b[1] + u[1, g]' + (b[2] + u[2, g]') .* x;
  b[1] ~ student_t(4, 1, 0.5);
  b[2] ~ double_exponential(0, 0.4);
  scale ~ lognormal(0.5, 0.7);
  nu ~ gamma(2, 0.1);
  tau[1] ~ normal(0, 1);
  tau[2] ~ inv_gamma(4, 2);
  L ~ lkj_corr_cholesky(3);
  to_vector(z) ~ std_normal();
  if (family == 1) y ~ normal(eta, scale);
  if (family == 2) y ~ student_t(nu, eta, scale);
  if (family == 3 || family == 4) to_int(to_array_1d(y)) ~ binomial_logit(trials, eta);
  if (family == 5) to_int(to_array_1d(y)) ~ poisson_log(eta);
  if (family == 6) to_int(to_array_1d(y)) ~ neg_binomial_2_log(eta, scale);
}
