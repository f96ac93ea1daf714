// Shapes, names and values that are legal, and easy to mishandle.
data {
  int K;
}
parameters {
  real mu;
  matrix[K, 2] no_rows;
  array[2, K] vector[3] hollow;
  complex_matrix[K, 2] no_roots;
  array[2] tuple(real, matrix[K, 2]) pairs;
  array[K] tuple(real, vector[2]) no_pairs;
  corr_matrix[3] R;
}
model {
  mu ~ std_normal();
  for (pair in pairs) {
    pair.1 ~ std_normal();
  }
  R ~ lkj_corr(2);
}
generated quantities {
  real a_dim_0 = 7;
  vector[2] a = [mu, 2]';
  vector[2] a_dim_1 = a;
  vector[2] chain = a;
  real chain___dim_0 = 8;
  real draw = 9;
  real vast = 1.7e308 * tanh(mu);
  real utmost = 1.7e308;
  real minute = 1e-300 * 1e-20 * mu;
  real level = 1 + machine_precision() * bernoulli_rng(0.5);
  real nearly = mu > 2 ? mu : 1 + 1e-15 * mu;
  real spiky = mu > 2 ? 1e90 : 1e-300 * mu;
  real unbounded = mu > 0 ? positive_infinity() : mu;
  real undefined = not_a_number();
}
