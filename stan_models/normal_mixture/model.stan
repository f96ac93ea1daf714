functions {
  // The log density of each value, without the constant.
  vector log_densities(vector x, vector weight, vector mu, vector sigma) {
    vector[rows(x)] total = log(weight[1] / sigma[1]) - 0.5 * square((x - mu[1]) / sigma[1]);
    for (k in 2 : rows(mu))
      total = log_sum_exp(total, log(weight[k] / sigma[k]) - 0.5 * square((x - mu[k]) / sigma[k]));
    return total;
  }
}
data {
  int<lower=0> n;
  vector[n] x;
  int<lower=1> K;
  real<lower=0> phi;
  real<lower=0> mu_sd;
  real<lower=0> vari_shape;
  real<lower=0> vari_scale;
  // The service sets the rest: the prior's centre, and the units in which the means are sampled.
  real mu_mean;
  real x_centre;
  real<lower=0> x_unit;
  int<lower=0, upper=1> with_log_lik;
  int<lower=0, upper=1> with_x_rep;
}
transformed data {
  for (i in 1 : n) if (is_nan(x[i]) || is_inf(x[i])) reject("x[", i, "] is ", x[i], ", but must be finite");
  vector[n] standard_x = (x - x_centre) / x_unit;
}
parameters {
  simplex[K] weight;
  // An ordered vector cannot have an offset or a multiplier.
  ordered[K] standard_mu;
  vector<lower=0>[K] sigma;
}
model {
  vector[K] standard_sigma = sigma / x_unit;
  weight ~ dirichlet(rep_vector(phi, K));
  standard_mu ~ normal((mu_mean - x_centre) / x_unit, mu_sd / x_unit);
  // The density of sigma when its square is inverse gamma.
  target += -(2 * vari_shape + 1) * log(standard_sigma) - vari_scale * inv_square(sigma);
  target += log_densities(standard_x, weight, standard_mu, standard_sigma);
}
generated quantities {
  vector[K] mu = x_centre + x_unit * standard_mu;
  vector[with_log_lik * n] log_lik;
  vector[with_x_rep * n] x_rep;
  if (with_log_lik) log_lik = log_densities(x, weight, mu, sigma) - 0.5 * log(2 * pi());
  for (i in 1 : with_x_rep * n) {
    int k = categorical_rng(weight);
    x_rep[i] = normal_rng(mu[k], sigma[k]);
  }
}
