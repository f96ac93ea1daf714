data {
  int<lower=0> n;
  vector[n] x;
  real<lower=0> mu_sd;
  real<lower=0> vari_shape;
  real<lower=0> vari_scale;
  // The service sets the rest: the prior's centre, and the units in which mu is sampled, which change no density.
  real mu_mean;
  real mu_offset;
  real<lower=0> mu_unit;
  int<lower=0, upper=1> with_log_lik;
  int<lower=0, upper=1> with_x_rep;
}
transformed data {
  for (i in 1 : n) if (is_nan(x[i]) || is_inf(x[i])) reject("x[", i, "] is ", x[i], ", but must be finite");
  if (!(mu_sd > 0) || is_inf(mu_sd)) reject("mu_sd is ", mu_sd, ", but must be positive and finite");
  if (!(vari_shape > 0) || is_inf(vari_shape))
    reject("vari_shape is ", vari_shape, ", but must be positive and finite");
  if (!(vari_scale > 0) || is_inf(vari_scale))
    reject("vari_scale is ", vari_scale, ", but must be positive and finite");

  // These statistics stay exact for data such as 1e6 +- 0.1.
  real centre = n > 0 ? mean(x) : 0;
  if (n > 0) centre += mean(x - centre);
  real spread = dot_self(x - centre);
  real shape = vari_shape + 0.5 * n;
}
parameters {
  real<offset=mu_offset, multiplier=mu_unit> mu;
  real<lower=0> vari;
}
model {
  mu ~ normal(mu_mean, mu_sd);
  // The inverse gamma prior times the likelihood.
  target += -(shape + 1) * log(vari) - (vari_scale + 0.5 * (spread + n * square(mu - centre))) / vari;
}
generated quantities {
  real sigma = sqrt(vari);
  vector[with_log_lik * n] log_lik;
  vector[with_x_rep * n] x_rep;
  if (with_log_lik) log_lik = -0.5 * (square((x - mu) / sigma) + log(2 * pi() * vari));
  for (i in 1 : with_x_rep * n) x_rep[i] = normal_rng(mu, sigma);
}
