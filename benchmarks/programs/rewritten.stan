// Forms of tests/programs/hierarchies.stan, each non-centred if it is centred there, and centred if it is not.
data {
  int form, n, J, K, M;
  array[n] int group, other, count;
  array[J] int region;
  vector[n] x, y;
  vector[J] u;
  matrix[n, M] slopes;
  int n_mu, n_b, n_tau, n_sigma, n_theta, n_top, n_pair, n_z;
}
transformed data {
  matrix[J, J] root = cholesky_decompose(add_diag(gp_exp_quad_cov(to_array_1d(u), 1, 0.5), 0.01));
}
parameters {
  vector[n_theta] raw;
  vector[n_mu] mu;
  vector[n_b] b;
  vector<lower=0>[n_tau] tau;
  vector<lower=0>[n_sigma] sigma;
  vector[n_top] raw_top;
  matrix[M, n_pair] z;
  array[n_z] vector[M] r;
  cholesky_factor_corr[n_pair + n_z > 0 ? M : 1] L;
}
transformed parameters {
  vector[n_top] top = tau[n_tau] * raw_top;
  if (form == 5) top += mu[1];
  vector[n_theta] theta = raw;
  if (form == 1 || form == 7) theta = mu[1] + tau[1] * raw;
  if (form == 2) theta = mu[1] + b[1] * u + sqrt(tau[1]) * raw;
  if (form == 3) theta = raw / sqrt(tau[1]);
  if (form == 5) theta = top[region] + tau[1] * raw;
  if (form == 6) theta = tau[1] * raw;
  if (form == 8) theta = cumulative_sum(append_row(3 * raw[1], tau[1] * raw[2 : J]));
  if (form == 15) {
    theta[1 : 2] = 3 * raw[1 : 2];
    for (j in 3 : J) theta[j] = 2 * theta[j - 1] - theta[j - 2] + tau[1] * raw[j];
  }
  if (form == 17) theta = tau[1] * sigma .* raw;
  if (form == 18) theta = tau[1] * (root * raw);
}
model {
  mu ~ normal(0, 3);
  b ~ normal(0, 3);
  L ~ lkj_corr_cholesky(2);
  raw_top ~ std_normal();
  if (form == 3) tau ~ gamma(0.5, 0.005);
  else tau ~ normal(0, 1);
  if (form == 17) sigma ~ cauchy(0, 1);
  else sigma ~ normal(0, 2);
  if (form == 7) raw ~ student_t(4, 0, 1);
  else if (form == 10) raw ~ normal(mu[1], tau[1]);
  else raw ~ std_normal();

  if (form == 3) {
    count ~ poisson_log(mu[1] + b[1] * x + theta[group]);
  } else if (form == 6) {
    y ~ normal(mu[1] + theta[group] + top[other], sigma[1]);
  } else if (form == 9) {
    to_vector(z) ~ std_normal();
    y ~ normal(slopes * mu + rows_dot_product(transpose(diag_pre_multiply(tau, L) * z)[group], slopes), sigma[1]);
  } else if (form == 11) {
    r ~ multi_normal_cholesky(append_row(mu, b), diag_pre_multiply(tau, L));
    vector[n] fitted = rep_vector(0, n);
    for (m in 1 : M) fitted += to_vector(r[group, m]) .* slopes[ : , m];
    y ~ normal(fitted, sigma[1]);
  } else if (form == 2 || form == 10) {
    y ~ normal(theta[group] + b[n_b] * x, sigma[1]);
  } else {
    y ~ normal(theta[group], form == 17 ? 1 : sigma[1]);
  }
}
