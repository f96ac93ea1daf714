functions {
  // The sum of squares about mu, from statistics that stay exact for data such as 1e6 +- 0.1.
  real squares(real mu, int n, real centre, real spread) {
    return spread + n * square(mu - centre);
  }
}
data {
  int<lower=0> n;
  vector[n] x;
  real<lower=0> mu_sd;
  real<lower=0> vari_shape;
  real<lower=0> vari_scale;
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

  real centre = n > 0 ? mean(x) : 0;
  if (n > 0) centre += mean(x - centre);
  real spread = dot_self(x - centre);
  real shape = vari_shape + 0.5 * n;

  // Sampling mu in its posterior's own units changes no density, and lets chains start near it.
  // Data far out in the prior can give a mode near each, so climb from both and weigh them.
  vector[2] modes = [centre, 0]';
  vector[2] widths;
  vector[2] log_masses;
  for (k in 1 : 2) {
    real scale;
    for (pass in 1 : 50) {
      scale = vari_scale + 0.5 * squares(modes[k], n, centre, spread);
      widths[k] = inv_sqrt(n * shape / scale + inv_square(mu_sd));
      modes[k] = centre * (1 - square(widths[k] / mu_sd));
    }
    log_masses[k] = log(widths[k]) - 0.5 * square(modes[k] / mu_sd) - shape * log(scale);
  }
  int heavier = log_masses[2] > log_masses[1] ? 2 : 1;
  real mu_offset = modes[heavier];
  real mu_unit = widths[heavier];
  // When both matter, chains must start in both, so that R-hat shows whether they mix.
  if (abs(log_masses[1] - log_masses[2]) < 7) {
    mu_offset = mean(modes);
    mu_unit = fmax(mu_unit, 0.5 * abs(modes[1] - modes[2]));
  }
}
parameters {
  real<offset=mu_offset, multiplier=mu_unit> mu;
  real<lower=0> vari;
}
model {
  mu ~ normal(0, mu_sd);
  // The inverse gamma prior times the likelihood.
  target += -(shape + 1) * log(vari) - (vari_scale + 0.5 * squares(mu, n, centre, spread)) / vari;
}
generated quantities {
  real sigma = sqrt(vari);
  vector[with_log_lik * n] log_lik;
  vector[with_x_rep * n] x_rep;
  if (with_log_lik) log_lik = -0.5 * (square((x - mu) / sigma) + log(2 * pi() * vari));
  for (i in 1 : with_x_rep * n) x_rep[i] = normal_rng(mu, sigma);
}
