// Never run. What it uses is instantiated in the precompiled header, so that no model has to do that again.
data {
  int<lower=0> n;
  array[n] int<lower=0, upper=1> whole;
  array[n] real reals;
  vector<lower=0>[n] y;
  matrix[n, n] x;
}
transformed data {
  vector[n] centred = (y - mean(y)) / sd(y);
}
parameters {
  real a;
  real<lower=0> s;
  real<lower=0, upper=1> p;
  vector[n] v;
  vector<lower=0>[n] scales;
  array[n] real loose;
  simplex[n] shares;
  ordered[n] steps;
  matrix[n, n] m;
  cholesky_factor_corr[n] L;
}
transformed parameters {
  vector[n] linear = a + s * v;
  vector[n] fitted = a + x * v;
  matrix[n, n] product = diag_pre_multiply(scales, L) * m;
}
model {
  a ~ normal(0, 1);
  a ~ student_t(3, 0, 1);
  s ~ cauchy(0, 1);
  s ~ exponential(1);
  s ~ gamma(1, 1);
  s ~ lognormal(0, 1);
  p ~ beta(1, 1);
  v ~ std_normal();
  v ~ normal(0, 1);
  v ~ normal(a, s);
  scales ~ exponential(1);
  shares ~ dirichlet(y);
  L ~ lkj_corr_cholesky(1);
  y ~ normal(linear, s);
  y ~ normal(linear[whole], y);
  whole ~ bernoulli_logit(fitted);
  whole ~ poisson_log(fitted);
  y ~ normal(a + x * v, s);
  whole ~ bernoulli_logit(a + x * v);
  y ~ multi_normal_cholesky(linear, cholesky_decompose(product));
  y ~ multi_normal(linear, product);
  for (i in 1 : n) target += log_sum_exp(steps) + normal_lpdf(y[i] | v[i] + m[i, i] * loose[i], s);
}
generated quantities {
  print(a);
  array[n] real predicted = normal_rng(fitted, s);
}
