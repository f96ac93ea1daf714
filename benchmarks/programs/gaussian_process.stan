data {
  int<lower=1> n;
  array[n] real x;
  vector[n] y;
}
parameters {
  real<lower=0> height;
  real<lower=0> reach;
  real<lower=0> noise;
}
model {
  matrix[n, n] covariance = add_diag(gp_exp_quad_cov(x, height, reach), square(noise));
  height ~ normal(0, 2);
  reach ~ inv_gamma(5, 5);
  noise ~ lognormal(-1, 1);
  y ~ multi_normal_cholesky(zeros_vector(n), cholesky_decompose(covariance));
}
