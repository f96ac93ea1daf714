// All seven blocks, both kinds of solver, and constrained types.
functions {
  vector decay(real t, vector y, real rate) {
    return -rate * y;
  }
  vector square_is(vector y, real value) {
    return square(y) - value;
  }
  int count_to(int n) {
    int k = 0;
    while (1) {
      k += 1;
      if (k >= n) return k;
    }
    return -5;
  }
}
data {
  real rate;
}
transformed data {
  real left = ode_rk45(decay, [1]', 0, {1.0}, rate)[1, 1];
  real stiff_left = ode_bdf(decay, [1]', 0, {1.0}, rate)[1, 1];
  real root = solve_newton(square_is, [1]', rate)[1];
}
parameters {
  simplex[3] shares;
  simplex[1] whole;
  cholesky_factor_corr[2] factor;
  cov_matrix[2] covariance;
  array[2, 2] tuple(real, complex) pairs;
  array[2] matrix[2, 3] blocks;
}
transformed parameters {
  real doubled = 2 * shares[1];
}
model {
  for (k in 1 : 3) target += k * log(shares[k]);
  target += 2 * log(factor[2, 2]) - trace(covariance) + 2 * log(covariance[1, 1] * covariance[2, 2] - square(covariance[1, 2]));
  for (i in 1 : 2) {
    for (j in 1 : 2) {
      target += -0.5 * (square(pairs[i, j].1 - 10 * i - j) + norm(pairs[i, j].2 - to_complex(i, -j)));
      for (k in 1 : 3) target += -0.5 * square(blocks[i, j, k] - 100 * i - 10 * j - k);
    }
  }
}
generated quantities {
  array[3] real solved = {left, stiff_left, root};
  int counted = count_to(3);
  real undefined = 0 * log(0);
  array[2, 2] tuple(real, complex) pairs_again = pairs;
  array[2] matrix[2, 3] blocks_again = blocks;
}
