data {
  int<lower=0> J;
  vector[J] y;
  vector<lower=0>[J] sigma;
  real<lower=0> mu_sd;
  real<lower=0> tau_scale;
  // The service sets the rest: the prior's centre, and the units in which mu is sampled, which change no density.
  real mu_mean;
  real mu_offset;
  real<lower=0> mu_unit;
  int<lower=0, upper=1> with_log_lik;
  int<lower=0, upper=1> with_y_rep;
}
transformed data {
  for (j in 1 : J) {
    if (is_nan(y[j]) || is_inf(y[j])) reject("y[", j, "] is ", y[j], ", but must be finite");
    if (!(sigma[j] > 0) || is_inf(sigma[j]))
      reject("sigma[", j, "] is ", sigma[j], ", but must be positive and finite");
  }
  if (!(mu_sd > 0) || is_inf(mu_sd)) reject("mu_sd is ", mu_sd, ", but must be positive and finite");
  if (!(tau_scale > 0) || is_inf(tau_scale))
    reject("tau_scale is ", tau_scale, ", but must be positive and finite");
  vector[J] variance = square(sigma);
}
parameters {
  real<offset=mu_offset, multiplier=mu_unit> mu;
  real<lower=0> tau;
  // These are the exact mean and sd of z given mu and tau. So the sampler meets no funnel, whether the groups
  // overlap or lie far apart.
  vector<offset=tau * (y - mu) ./ (variance + square(tau)), multiplier=sigma ./ sqrt(variance + square(tau))>[J] z;
}
model {
  mu ~ normal(mu_mean, mu_sd);
  tau ~ cauchy(0, tau_scale);
  z ~ std_normal();
  y - mu ~ normal(tau * z, sigma);
}
generated quantities {
  vector[J] theta = mu + tau * z;
  vector[with_log_lik * J] log_lik;
  vector[with_y_rep * J] y_rep;
  for (j in 1 : with_log_lik * J) log_lik[j] = normal_lpdf(y[j] | theta[j], sigma[j]);
  for (j in 1 : with_y_rep * J) y_rep[j] = normal_rng(theta[j], sigma[j]);
}
