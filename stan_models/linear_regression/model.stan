data {
  int<lower=0> n;
  int<lower=1> N;
  int<lower=1> M;
  matrix[n, N] x;
  matrix[n, M] y;
  real<lower=0> lambda;
  int<lower=0, upper=1> ridge;
  real<lower=0> noise_sd;
  int<lower=0, upper=1> with_log_lik;
  int<lower=0, upper=1> with_y_rep;
}
transformed data {
  for (i in 1 : n) {
    for (j in 1 : N)
      if (is_nan(x[i, j]) || is_inf(x[i, j])) reject("x[", i, ",", j, "] is ", x[i, j], ", but must be finite");
    for (k in 1 : M)
      if (is_nan(y[i, k]) || is_inf(y[i, k])) reject("y[", i, ",", k, "] is ", y[i, k], ", but must be finite");
  }
  if (is_inf(lambda)) reject("lambda is ", lambda, ", but must be finite");
  if (!(noise_sd > 0) || is_inf(noise_sd)) reject("noise_sd is ", noise_sd, ", but must be positive and finite");

  // With [x y] = QR, the residuals y - xA are a rotation of Ry - Rx A, which has at most N rows
  // that depend on A. Unlike x'x, this does not square the condition number. A row of zeros
  // changes nothing, and lets n be 0.
  matrix[min(n + 1, N + M), N + M] R = qr_thin_R(append_row(append_col(x, y), rep_row_vector(0, N + M)));
  int K = min(n + 1, N);
  matrix[K, N] Rx = R[1 : K, 1 : N];
  matrix[K, M] Ry = R[1 : K, N + 1 : N + M];
  real unexplained = rows(R) > K ? sum(square(R[K + 1 : rows(R), N + 1 : N + M])) : 0;

  // Sampling A around a ridge estimate, in its conditional standard deviations, changes no density,
  // and lets chains start near the posterior whatever the data's units.
  real prior_precision = fmax(ridge ? 2 * lambda : 0.5 * square(lambda), 1e-200);
  matrix[N, N + M] S = qr_thin_R(append_row(
      append_col(Rx, Ry) / noise_sd,
      append_col(sqrt(prior_precision) * identity_matrix(N), rep_matrix(0, N, M))))[1 : N];
  matrix[N, M] A_offset = mdivide_right_tri_low(S[ : , N + 1 : N + M]', S[ : , 1 : N]')';
  matrix[N, M] A_unit = rep_matrix(inv_sqrt(columns_dot_self(S[ : , 1 : N]))', M);
  real precision = inv_square(noise_sd);
}
parameters {
  matrix<offset=A_offset, multiplier=A_unit>[N, M] A;
}
model {
  target += -lambda * (ridge ? dot_self(to_vector(A)) : norm1(to_vector(A)));
  target += -0.5 * precision * dot_self(to_vector(Rx * A - Ry));
}
generated quantities {
  real squared_error = unexplained + sum(square(Rx * A - Ry));
  vector[with_log_lik * n] log_lik;
  matrix[with_y_rep * n, M] y_rep;
  if (with_log_lik && n > 0)
    log_lik = -0.5 * (precision * rows_dot_self(y - x * A) + M * log(2 * pi() / precision));
  if (with_y_rep && n > 0) y_rep = to_matrix(normal_rng(to_vector(x * A), noise_sd), n, M);
}
