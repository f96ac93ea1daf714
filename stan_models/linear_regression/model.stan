functions {
  // Each output's noise. sigma is empty when noise_sd is given.
  row_vector noise_sds(vector sigma, real noise_sd, int M) {
    return append_col(sigma', rep_row_vector(noise_sd, M - rows(sigma)));
  }

  // The posterior sd along some lines, from the data's sum of squares and the prior's precision along each.
  matrix widths(vector squares, matrix prior_precision, row_vector noise) {
    return inv_sqrt(squares * inv_square(noise) + prior_precision);
  }
}
data {
  int<lower=0> n;
  int<lower=1> N;
  int<lower=1> M;
  matrix[n, N] x;
  matrix[n, M] y;
  real<lower=0> lambda;
  int<lower=0, upper=1> ridge;
  real<lower=0> noise_sd; // The service sets 0 when the noise is to be estimated.
  int<lower=0, upper=1> fit_intercept;
  // The service sets the rest. Only the penalty, which stands in when lambda is left out, changes the posterior.
  array[2] int A_size;
  matrix<lower=0>[A_size[1], A_size[2]] scaled_penalty;
  matrix[A_size[1], A_size[2]] A_offset;
  int<lower=0> n_collinear;
  matrix[A_size[1], n_collinear] directions;
  matrix[A_size[1], n_collinear] loadings;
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
  if (is_inf(noise_sd)) reject("noise_sd is ", noise_sd, ", but must be finite");
  if (N != A_size[1] || M != A_size[2]) reject("with this data, the parameter A has other sizes than in the fit");

  // An intercept absorbs the means. The second pass keeps them exact for data such as 1e8 +- 0.1.
  matrix[n + 1, N + M] xy = append_row(append_col(x, y), rep_row_vector(0, N + M));
  row_vector[N + M] means = rep_row_vector(0, N + M);
  if (fit_intercept && n > 0)
    for (j in 1 : N + M) {
      means[j] = mean(xy[1 : n, j]);
      means[j] += mean(xy[1 : n, j] - means[j]);
      xy[1 : n, j] = xy[1 : n, j] - means[j];
    }
  row_vector[N] x_mean = means[1 : N];
  row_vector[M] y_mean = means[N + 1 : N + M];

  // With [x y] = QR, the residuals y - xA are a rotation of Ry - Rx A, which has at most N rows
  // that depend on A. Unlike x'x, this does not square the condition number. The row of zeros
  // changes nothing, and lets n be 0.
  matrix[min(n + 1, N + M), N + M] R = qr_thin_R(xy);
  int K = min(n + 1, N);
  matrix[K, N] Rx = R[1 : K, 1 : N];
  matrix[K, M] Ry = R[1 : K, N + 1 : N + M];
  row_vector[M] unexplained = rep_row_vector(0, M);
  if (rows(R) > K) unexplained = columns_dot_self(R[K + 1 : rows(R), N + 1 : N + M]);

  matrix[N, M] penalty = lambda + scaled_penalty;
  matrix[N, M] prior_precision = fmax(ridge ? 2 * penalty : 0.5 * square(penalty), 1e-200);
  vector[N] squares = columns_dot_self(Rx)';
  vector[n_collinear] collinear_squares;
  matrix[n_collinear, M] collinear_precision;
  for (k in 1 : n_collinear) {
    collinear_squares[k] = dot_self(Rx * directions[ : , k]);
    collinear_precision[k] = square(directions[ : , k])' * prior_precision;
  }
}
parameters {
  // Each parameter is sampled about its mean and in its sd, given those before it. That changes no density,
  // and gives the sampler a round posterior whatever the data's units.
  vector<lower=0>[(noise_sd == 0) * M] sigma;
  // Collinear inputs stretch the posterior of A along a few directions. This moves A along them.
  matrix<multiplier=diag_post_multiply(widths(collinear_squares, collinear_precision, noise_sds(sigma, noise_sd, M)),
                                       inv(noise_sds(sigma, noise_sd, M)))>[n_collinear, M] collinear;
  matrix<offset=A_offset + directions * diag_post_multiply(collinear, noise_sds(sigma, noise_sd, M)),
         multiplier=widths(squares, prior_precision, noise_sds(sigma, noise_sd, M))>[N, M] A;
  vector<offset=head(y_mean - x_mean * A, fit_intercept * M)',
         multiplier=head(noise_sds(sigma, noise_sd, M), fit_intercept * M)' / sqrt(max(n, 1))>[fit_intercept * M] intercept;
}
model {
  row_vector[M] noise = noise_sds(sigma, noise_sd, M);
  row_vector[M] errors = columns_dot_self(Rx * A - Ry);
  if (fit_intercept) errors += n * square(y_mean - x_mean * A - intercept');
  target += -dot_product(to_vector(penalty), to_vector(ridge ? square(A) : abs(A)));
  target += -0.5 * dot_product(errors, inv_square(noise));
  // The rest of the likelihood, and a prior that is flat on log(sigma).
  if (noise_sd == 0) target += -0.5 * dot_product(unexplained, inv_square(noise)) - (n + 1) * sum(log(sigma));
  // This integrates to the same constant at any A and sigma, so it leaves their posterior as it is.
  if (n_collinear > 0)
    to_vector(collinear - diag_post_multiply(loadings' * (A - A_offset), inv(noise))) ~ std_normal();
}
generated quantities {
  real squared_error = sum(unexplained) + sum(square(Rx * A - Ry));
  if (fit_intercept) squared_error += n * dot_self(y_mean - x_mean * A - intercept');
  vector[with_log_lik * n] log_lik;
  matrix[with_y_rep * n, M] y_rep;
  if ((with_log_lik || with_y_rep) && n > 0) {
    row_vector[M] noise = noise_sds(sigma, noise_sd, M);
    matrix[n, M] expected = x * A;
    if (fit_intercept) expected += rep_matrix(intercept', n);
    if (with_log_lik)
      log_lik = -0.5 * rows_dot_self(diag_post_multiply(y - expected, inv(noise))) - sum(log(sqrt(2 * pi()) * noise));
    for (k in 1 : with_y_rep * M) y_rep[ : , k] = to_vector(normal_rng(expected[ : , k], noise[k]));
  }
}
