// Each quick likelihood, and the same from Stan's own function for one row at a time.
data {
  int N, K, E, cells, kind, is_by_row;
  array[N] int counts, trials;
  vector[N] y, offsets;
  matrix[N, K] X;
  vector[cells] values;
  array[cells] int columns;
  array[N + 1] int starts;
}
parameters {
  real a;
  vector[K] b;
  vector[E] u;
  real<lower=0> s;
}
model {
  vector[N] rest = offsets + csr_matrix_times_vector(N, E, values, columns, starts, u);
  vector[N] eta = X * b + (kind == 3 || kind == 11 ? rep_vector(a, N) : kind == 12 ? zeros_vector(N) : rest);
  if (is_by_row) {
    for (n in 1 : N) {
      if (kind == 1 || kind == 11) target += normal_lpdf(y[n] | eta[n], s);
      if (kind == 2) y[n] ~ normal(eta[n], s);
      if (kind == 3 || kind == 4) target += bernoulli_logit_lpmf(counts[n] | eta[n]);
      if (kind == 5) target += binomial_logit_lpmf(counts[n] | trials[n], eta[n]);
      if (kind == 6 || kind == 12) counts[n] ~ binomial_logit(trials[n], eta[n]);
      if (kind == 7) target += poisson_log_lpmf(counts[n] | eta[n]);
      if (kind == 8) counts[n] ~ poisson_log(eta[n]);
      if (kind == 9 || kind == 10) target += neg_binomial_2_log_lpmf(counts[n] | eta[n], s);
    }
  } else {
    if (kind == 1) target += normal_id_glm_lpdf(y | X, offsets + csr_matrix_times_vector(N, E, values, columns, starts, u), b, s);
    if (kind == 2) y ~ normal_id_glm(X, rest, b, s);
    if (kind == 3) counts ~ bernoulli_logit_glm(X, a, b);
    if (kind == 4) counts ~ bernoulli_logit(X * b + rest);
    if (kind == 5) target += binomial_logit_glm_lpmf(counts | trials, X, offsets + csr_matrix_times_vector(N, E, values, columns, starts, u), b);
    if (kind == 6) counts ~ binomial_logit(trials, eta);
    if (kind == 7) target += poisson_log_glm_lpmf(counts | X, rest, b);
    if (kind == 8) counts ~ poisson_log(eta);
    if (kind == 9) target += neg_binomial_2_log_glm_lpmf(counts | X, rest, b, s);
    if (kind == 10) target += neg_binomial_2_log_lpmf(counts | rest + X * b, s);
    if (kind == 11) target += normal_lpdf(y | a + X * b, s);
    if (kind == 12) counts ~ binomial_logit(trials, X * b);
    if (kind == 13) target += log1p(s * y[1]);
  }
}
