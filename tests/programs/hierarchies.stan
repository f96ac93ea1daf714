// Hierarchies as people write them, in one program so that it is built once. A form gives size 0 to what it leaves out.
data {
  int form, n, J, K, M;
  array[n] int group, other, count;
  array[J] int region;
  vector[n] x, y;
  vector[J] u;
  matrix[n, M] slopes;  // What each of a group's M correlated effects multiplies.
  matrix[n, J] design;
  int n_mu, n_b, n_tau, n_capped, n_free, n_sigma, n_theta, n_top, n_pair, n_z, n_chance;
}
parameters {
  vector[n_theta] theta;
  vector[n_mu] mu;
  vector[n_b] b;
  vector<lower=0>[n_tau] tau;
  vector<lower=0, upper=1>[n_capped] capped;
  vector[n_free] free;
  vector<lower=0>[n_sigma] sigma;
  vector[n_top] top;
  array[n_pair] vector[M] pair;
  matrix[M, n_z] z;
  cholesky_factor_corr[n_pair + n_z > 0 ? M : 1] L;
  vector<lower=0, upper=1>[n_chance] chance;
}
model {
  mu ~ normal(0, 3);
  b ~ normal(0, 3);
  if (form != 17 && form != 20) sigma ~ normal(0, 2);
  free ~ normal(0, 3);
  L ~ lkj_corr_cholesky(2);
  if (form != 3 && form != 14) tau ~ normal(0, 1);

  if (form == 1) {  // Centred.
    theta ~ normal(mu[1], tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 2) {  // A variance, and a location that is an expression.
    theta ~ normal(mu[1] + b[1] * u, sqrt(tau[1]));
    y ~ normal(theta[group] + b[2] * x, sigma[1]);
  } else if (form == 3) {  // A precision, with counts.
    tau ~ gamma(0.5, 0.005);
    theta ~ normal(0, inv_sqrt(tau[1]));
    count ~ poisson_log(mu[1] + b[1] * x + theta[group]);
  } else if (form == 4) {  // A bounded scale.
    theta ~ normal(mu[1], capped[1]);
    y ~ normal(theta[group], 2);
  } else if (form == 5) {  // Nested.
    top ~ normal(mu[1], tau[2]);
    theta ~ normal(top[region], tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 6) {  // Crossed.
    theta ~ normal(0, tau[1]);
    top ~ normal(0, tau[2]);
    y ~ normal(mu[1] + theta[group] + top[other], sigma[1]);
  } else if (form == 7) {  // Heavy tails.
    theta ~ student_t(4, mu[1], tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 8) {  // A random walk.
    theta[1] ~ normal(0, 3);
    theta[2 : J] ~ normal(theta[1 : J - 1], tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 9) {  // Correlated and centred.
    pair ~ multi_normal_cholesky(mu, diag_pre_multiply(tau, L));
    vector[n] fitted = rep_vector(0, n);
    for (m in 1 : M) fitted += to_vector(pair[group, m]) .* slopes[ : , m];
    y ~ normal(fitted, sigma[1]);
  } else if (form == 10) {  // As brms writes (1 | group).
    target += std_normal_lpdf(theta);
    vector[J] r = tau[1] * theta;
    target += normal_id_glm_lpdf(y | to_matrix(x), mu[1] + r[group], b, sigma[1]);
  } else if (form == 11) {  // As brms writes (1 + x | group).
    target += std_normal_lpdf(to_vector(z));
    matrix[J, M] r = transpose(diag_pre_multiply(tau, L) * z);
    target += normal_id_glm_lpdf(y | slopes[ : , 2 : ], mu[1] + rows_dot_product(r[group], slopes), b, sigma[1]);
  } else if (form == 12) {  // Neal's funnel.
    theta ~ normal(0, exp(free[1] / 2));
  } else if (form == 13) {  // Double exponential effects.
    theta ~ double_exponential(mu[1], tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 14) {  // Beta effects.
    tau ~ lognormal(4, 1.5);
    chance ~ beta_proportion(capped[1], tau[1]);
    count ~ binomial(20, chance[group]);
  } else if (form == 15) {  // A smooth, by second differences.
    theta[1 : 2] ~ normal(0, 3);
    theta[3 : J] ~ normal(2 * theta[2 : J - 1] - theta[1 : J - 2], tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 16) {  // A latent autoregression.
    theta[1] ~ normal(mu[1], tau[1] / sqrt(1 - square(capped[1])));
    theta[2 : J] ~ normal(mu[1] + capped[1] * (theta[1 : J - 1] - mu[1]), tau[1]);
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 17) {  // A horseshoe.
    sigma ~ cauchy(0, 1);
    theta ~ normal(0, tau[1] * sigma);
    y ~ normal(theta[group], 1);
  } else if (form == 18) {  // A latent Gaussian process.
    theta ~ multi_normal(rep_vector(0, J), square(tau[1]) * add_diag(gp_exp_quad_cov(to_array_1d(u), 1, 0.5), 0.01));
    y ~ normal(theta[group], sigma[1]);
  } else if (form == 19) {  // As brms writes a spline's penalised part.
    theta ~ std_normal();
    y ~ normal(mu[1] + design * (tau[1] * theta), sigma[1]);
  } else if (form == 20) {  // A regression with a non-centred horseshoe.
    sigma ~ cauchy(0, 1);
    theta ~ std_normal();
    y ~ normal(mu[1] + design * (tau[1] * sigma .* theta), 1);
  } else {  // No hierarchy.
    y ~ normal(mu[1] + b[1] * x + b[2] * u[group], sigma[1]);
  }
}
