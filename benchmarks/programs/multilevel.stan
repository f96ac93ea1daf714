// Correlated intercepts and slopes by group.
data {
  int<lower=0> n;
  int<lower=1> groups;
  array[n] int<lower=1, upper=groups> group;
  vector[n] x;
  vector[n] y;
}
parameters {
  vector[2] centre;
  vector<lower=0>[2] spread;
  cholesky_factor_corr[2] L;
  matrix[2, groups] z;
  real<lower=0> sigma;
}
model {
  matrix[groups, 2] b = (diag_pre_multiply(spread, L) * z)';
  centre ~ normal(0, 5);
  spread ~ exponential(1);
  L ~ lkj_corr_cholesky(2);
  to_vector(z) ~ std_normal();
  sigma ~ exponential(1);
  y ~ normal(centre[1] + b[group, 1] + (centre[2] + b[group, 2]) .* x, sigma);
}
