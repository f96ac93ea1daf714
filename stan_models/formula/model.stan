// Every formula's regression. The service makes all of the data (see stanserve_service/formulas).
//
// Each parameter is sampled in units of its approximate posterior, given those before it. That changes no density.
// It spares the sampler the data's units, correlated predictors, and the choice of centring a hierarchy or not.
functions {
  // The kinds are numbered as in formulas/priors.py.
  real priors_lpdf(vector x, array[] int kind, data matrix given) {
    real total = 0;
    for (i in 1 : rows(x)) {
      if (kind[i] == 1) total += normal_lupdf(x[i] | given[i, 1], given[i, 2]);
      if (kind[i] == 2) total += student_t_lupdf(x[i] | given[i, 1], given[i, 2], given[i, 3]);
      if (kind[i] == 3) total += student_t_lupdf(x[i] | 1, given[i, 1], given[i, 2]);
      if (kind[i] == 4) total -= abs(x[i] - given[i, 1]) / given[i, 2];
      if (kind[i] == 5) total -= given[i, 1] * x[i];
      if (kind[i] == 6) total += (given[i, 1] - 1) * log(x[i]) - given[i, 2] * x[i];
      if (kind[i] == 7) total -= (given[i, 1] + 1) * log(x[i]) + given[i, 2] / x[i];
      if (kind[i] == 8) total -= log(x[i]) + 0.5 * square((log(x[i]) - given[i, 1]) / given[i, 2]);
    }
    return total;
  }

  // The Cholesky factor of a correlation matrix, from its canonical partial correlations, row by row.
  matrix correlation_root(vector partial, int first, int D) {
    matrix[D, D] L = identity_matrix(D);
    int next = first;
    for (i in 2 : D)
      for (j in 1 : i - 1) {
        L[i, j] = partial[next] * L[i, i];
        L[i, i] *= sqrt(1 - square(partial[next]));
        next += 1;
      }
    return L;
  }

  // Returns one block's effects as [level, column], and adds their prior, whose covariance is root * root'.
  // A level's effects are sampled in the units of their posterior under a normal stand-in for its data. That has the
  // matrix `precision`, whose rows are [column, level], and its mean times that matrix is `pull`.
  matrix block_effects_lp(matrix z, matrix pull, matrix root, data matrix precision) {
    int G = rows(z), D = cols(z);
    matrix[G * D, D] half = precision * root;
    matrix[G, D] pulled = pull * root;
    // Each level's Cholesky factor of I + root' * precision * root, with the reciprocals on its diagonal.
    array[D, D] vector[G] L;
    array[D] vector[G] white;
    for (j in 1 : D) {
      matrix[G, D] whole = to_matrix(half[ : , j], G, D) * root;
      for (i in j : D) {
        vector[G] rest = whole[ : , i];
        for (k in 1 : j - 1) rest -= L[i, k] .* L[j, k];
        L[i, j] = i == j ? inv_sqrt(1 + rest) : rest .* L[j, j];
      }
      white[j] = pulled[ : , j];
      for (k in 1 : j - 1) white[j] -= L[j, k] .* white[k];
      white[j] .*= L[j, j];
    }
    matrix[G, D] standard;
    for (back in 1 : D) {
      int j = D + 1 - back;
      white[j] += z[ : , j];
      for (i in j + 1 : D) white[j] -= L[i, j] .* white[i];
      white[j] .*= L[j, j];
      target += sum(log(L[j, j])) - 0.5 * dot_self(white[j]);
      standard[ : , j] = white[j];
    }
    return standard * root';
  }

  // Returns the effects of all blocks. One with a single column takes a quicker form of block_effects_lp.
  vector effects_lp(vector z, vector pull, vector sds, vector partial, array[] int levels, array[] int widths,
                    data matrix precision) {
    vector[rows(z)] u;
    int to = 0, column = 0, pairs = 0;
    for (block in 1 : size(levels)) {
      int G = levels[block], D = widths[block], from = to + 1;
      to += D * G;
      if (D == 1) {
        real tau = sds[column + 1];
        vector[G] shrunk = inv_sqrt(1 + square(tau) * precision[from : to, 1]);
        vector[G] white = shrunk .* (z[from : to] + shrunk .* (tau * pull[from : to]));
        u[from : to] = tau * white;
        target += sum(log(shrunk)) - 0.5 * dot_self(white);
      } else {
        matrix[D, D] root = diag_pre_multiply(segment(sds, column + 1, D), correlation_root(partial, pairs + 1, D));
        u[from : to] = to_vector(block_effects_lp(to_matrix(z[from : to], G, D), to_matrix(pull[from : to], G, D), root,
                                                  precision[from : to, 1 : D]));
      }
      column += D;
      pairs += choose(D, 2);
    }
    return u;
  }

  real regression_lpdf(data vector y, int family, array[] int counts, array[] int trials, data matrix X, vector rest,
                       vector slopes, vector positive) {
    if (family == 1) return normal_id_glm_lupdf(y | X, rest, slopes, positive[1]);
    if (family == 2) return student_t_lupdf(y | positive[2], X * slopes + rest, positive[1]);
    if (family == 3) return bernoulli_logit_glm_lupmf(counts | X, rest, slopes);
    if (family == 4) return binomial_logit_glm_lupmf(counts | trials, X, rest, slopes);
    if (family == 5) return poisson_log_glm_lupmf(counts | X, rest, slopes);
    return neg_binomial_2_log_glm_lupmf(counts | X, rest, slopes, positive[1]);
  }

  // Stan draws no count above a billion, where the rate itself is exact to five digits.
  real count_rng(real rate) {
    return rate > 1e9 || rate == 0 ? round(rate) : poisson_rng(rate);
  }
}
data {
  int<lower=1, upper=6> family; // gaussian, student, bernoulli, binomial, poisson, negbinomial
  int<lower=1> K;
  row_vector[K] centres; // What has been taken off the columns of X, whose first is then the intercept's.
  int<lower=0> blocks; // Sets of correlated effects.
  array[blocks] int levels, widths;

  // The first rows are fitted. They have the likelihood of n_observed observations, but may be far fewer.
  // The others get the outputs on demand, and may belong to groups that the fit has not seen.
  int<lower=0> n, n_fitted, n_observed;
  matrix[n, K] X;
  vector[n] offsets, y;
  array[(family == 3 || family == 4) * n] int trials;
  array[sum(widths)] vector[n] Z;
  array[blocks, n] int level;
  array[blocks] int new_levels;

  int<lower=0> P; // sigma, nu or shape, then the groups' standard deviations.
  array[K] int b_prior;
  matrix[K, 3] b_given;
  int<lower=0, upper=1> is_intercept_prior_centred;
  array[P] int positive_prior;
  matrix[P, 3] positive_given;
  vector[blocks] lkj;

  // The approximate posterior.
  vector[K] b_estimate;
  matrix[K, K] b_root;
  vector[K] own_share; // Of each variance: what is not due to the groups' standard deviations.
  array[sum(widths)] vector[K] shares;
  vector[P] positive_estimate, positive_spread;
  int<lower=0> E;
  vector[E] pull;
  array[K] vector[E] pull_of_b;
  int<lower=0> widest;
  array[widest] vector[E] precision;

  int<lower=0, upper=1> with_y_mean, with_y_rep, with_log_lik;
}
transformed data {
  int C = sum(widths), m = n_fitted, shown = n - n_fitted;
  int pairs = 0;
  for (D in widths) pairs += choose(D, 2);
  vector[pairs] lkj_power;
  vector[P] lowest = zeros_vector(P);
  if (family == 2) lowest[2] = 1;
  matrix[E, K] b_pull;
  for (k in 1 : K) b_pull[ : , k] = pull_of_b[k];
  matrix[E, widest] precisions;
  for (d in 1 : widest) precisions[ : , d] = precision[d];
  matrix[K, C] b_shares;
  for (c in 1 : C) b_shares[ : , c] = shares[c] / square(positive_estimate[P - C + c]);

  matrix[m, K] fitted_X = X[1 : m];
  matrix[shown, K] shown_X = X[m + 1 : n];
  vector[m] fitted_offsets = offsets[1 : m], fitted_y = y[1 : m];
  array[family > 2 ? m : 0] int counts;
  for (i in 1 : size(counts)) counts[i] = to_int(y[i]);
  array[(family == 3 || family == 4) * m] int fitted_trials = head(trials, (family == 3 || family == 4) * m);
  int fitted_family = family == 3 && m > 0 && max(fitted_trials) > 1 ? 4 : family;

  // The design of the groups' effects, in compressed rows.
  vector[m * C] values;
  array[m * C] int places;
  array[m + 1] int starts;
  for (i in 0 : m) starts[i + 1] = i * C + 1;
  {
    int done = 0, column = 0, pair = 0;
    for (block in 1 : blocks)
      for (d in 1 : widths[block]) {
        column += 1;
        for (i in 1 : m) {
          values[(i - 1) * C + column] = Z[column, i];
          places[(i - 1) * C + column] = done + level[block, i];
        }
        done += levels[block];
        for (j in 1 : d - 1) {
          pair += 1;
          lkj_power[pair] = lkj[block] - 1 + 0.5 * (widths[block] - 1 - j);
        }
      }
  }
}
parameters {
  vector[K] z_b;
  vector[P] z_positive;
  vector<lower=-1, upper=1>[pairs] partial_cor;
  vector[E] z_effect;
}
transformed parameters {
  vector[K] b;
  vector[family <= 2] sigma;
  vector[family == 2] nu;
  vector[family == 6] shape;
  vector[C] group_sd;
  vector[pairs] group_cor;
  vector[E] group_effect;
  {
    vector[P] positive = lowest + positive_estimate .* exp(positive_spread .* z_positive);
    jacobian += dot_product(positive_spread, z_positive);
    if (family <= 2) sigma[1] = positive[1];
    if (family == 2) nu[1] = positive[2];
    if (family == 6) shape[1] = positive[1];
    vector[K] step = z_b;
    if (C > 0) {
      group_sd = tail(positive, C);
      vector[K] widening = sqrt(own_share + b_shares * square(group_sd));
      step = widening .* z_b;
      jacobian += sum(log(widening));
      group_effect = effects_lp(z_effect, pull + b_pull * step, group_sd, partial_cor, levels, widths, precisions);
    }
    b = b_estimate + b_root * step;
    b[1] -= centres * b;
    int pair = 0;
    for (D in widths)
      if (D > 1) {
        matrix[D, D] L = correlation_root(partial_cor, pair + 1, D);
        for (i in 2 : D)
          for (j in 1 : i - 1) {
            pair += 1;
            group_cor[pair] = dot_product(L[i], L[j]);
          }
      }
  }
}
model {
  vector[P] positive = append_row(append_row(sigma, nu), append_row(shape, group_sd));
  vector[K] slopes = b;
  slopes[1] += centres * b;
  target += priors_lupdf(is_intercept_prior_centred ? slopes : b | b_prior, b_given);
  target += priors_lupdf(positive | positive_prior, positive_given);
  if (pairs > 0) target += dot_product(lkj_power, log1m(square(partial_cor)));
  if (m > 0 && C > 0) {
    vector[m] rest = fitted_offsets + csr_matrix_times_vector(m, E, values, places, starts, group_effect);
    target += regression_lupdf(fitted_y | fitted_family, counts, fitted_trials, fitted_X, rest, slopes, positive);
  } else if (m > 0) {
    target += regression_lupdf(fitted_y | fitted_family, counts, fitted_trials, fitted_X, fitted_offsets, slopes, positive);
  }
  if (family == 1) target += (m - n_observed) * log(sigma[1]);
}
generated quantities {
  vector[with_y_mean * shown] y_mean;
  vector[with_y_rep * shown] y_rep;
  vector[with_log_lik * shown] log_lik;
  if ((with_y_mean || with_y_rep || with_log_lik) && shown > 0) {
    vector[shown] eta = offsets[m + 1 : n] + shown_X * b + centres * b;
    int done = 0, column = 0, pair = 0;
    for (block in 1 : blocks) {
      int G = levels[block], D = widths[block];
      matrix[D, D] root = diag_pre_multiply(segment(group_sd, column + 1, D), correlation_root(partial_cor, pair + 1, D));
      matrix[G + new_levels[block], D] effects;
      effects[1 : G] = to_matrix(segment(group_effect, done + 1, G * D), G, D);
      for (g in G + 1 : rows(effects)) effects[g] = (root * to_vector(normal_rng(zeros_vector(D), 1)))';
      for (d in 1 : D) eta += Z[column + d, m + 1 : n] .* effects[level[block, m + 1 : n], d];
      done += D * G;
      column += D;
      pair += choose(D, 2);
    }
    for (i in 1 : shown) {
      int row = m + i;
      real expected = family <= 2 ? eta[i] : family <= 4 ? trials[row] * inv_logit(eta[i]) : exp(eta[i]);
      if (with_y_mean) y_mean[i] = expected;
      if (with_y_rep) {
        if (family == 1) y_rep[i] = normal_rng(expected, sigma[1]);
        else if (family == 2) y_rep[i] = student_t_rng(nu[1], expected, sigma[1]);
        else if (family <= 4) y_rep[i] = binomial_rng(trials[row], inv_logit(eta[i]));
        else y_rep[i] = count_rng(family == 5 ? expected : expected * gamma_rng(shape[1], shape[1]));
      }
      if (with_log_lik) {
        if (family == 1) log_lik[i] = normal_lpdf(y[row] | expected, sigma[1]);
        else if (family == 2) log_lik[i] = student_t_lpdf(y[row] | nu[1], expected, sigma[1]);
        else if (family <= 4) log_lik[i] = binomial_logit_lpmf(to_int(y[row]) | trials[row], eta[i]);
        else if (family == 5) log_lik[i] = poisson_log_lpmf(to_int(y[row]) | eta[i]);
        else log_lik[i] = neg_binomial_2_log_lpmf(to_int(y[row]) | eta[i], shape[1]);
      }
    }
  }
}
