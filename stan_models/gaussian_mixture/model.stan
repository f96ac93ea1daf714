// Both components have sd 1, and the first is at 0. For measurements in their own units, use normal_mixture.
data {
  int<lower=0> n;
  vector[n] x;
  real<lower=0> phi;
  real<lower=0> mu_sd;
  int<lower=0, upper=1> with_log_lik;
  int<lower=0, upper=1> with_x_rep;
}
transformed data {
  for (i in 1 : n) if (is_nan(x[i]) || is_inf(x[i])) reject("x[", i, "] is ", x[i], ", but must be finite");
  if (!(phi > 0) || is_inf(phi)) reject("phi is ", phi, ", but must be positive and finite");
  if (!(mu_sd > 0) || is_inf(mu_sd)) reject("mu_sd is ", mu_sd, ", but must be positive and finite");

  // A point's density is either component's, divided by that component's share of it, and the share
  // is logistic in x. Both ways are exact; taking the second for points far from 0 avoids cancellation.
  array[n] int is_far;
  for (i in 1 : n) is_far[i] = abs(x[i]) > 10;
  int n_far = sum(is_far);
  real far_centre = n_far > 0 ? dot_product(to_vector(is_far), x) / n_far : 0;
  matrix[n, 1] design = to_matrix(x);
}
parameters {
  simplex[2] ratio;
  real mu;
}
model {
  vector[2] log_ratio = log(ratio);
  target += (phi - 1 + n - n_far) * log_ratio[1] + (phi - 1 + n_far) * log_ratio[2];
  mu ~ normal(0, mu_sd);
  target += -0.5 * n_far * square(mu - far_centre);
  if (n > 0)
    target += -bernoulli_logit_glm_lpmf(is_far | design, log_ratio[2] - log_ratio[1] - 0.5 * square(mu), [mu]');
}
generated quantities {
  vector[with_log_lik * n] log_lik;
  vector[with_x_rep * n] x_rep;
  for (i in 1 : with_log_lik * n)
    log_lik[i] = log_sum_exp(log(ratio[1]) + std_normal_lpdf(x[i]), log(ratio[2]) + normal_lpdf(x[i] | mu, 1));
  for (i in 1 : with_x_rep * n) x_rep[i] = normal_rng(bernoulli_rng(ratio[2]) * mu, 1);
}
