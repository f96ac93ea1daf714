// A logistic regression whose rows are divided among threads.
functions {
  real part(array[] int y, int from, int to, matrix x, vector slopes) {
    return bernoulli_logit_lpmf(y | x[from : to] * slopes);
  }
}
data {
  int<lower=0> n, k;
  matrix[n, k] x;
  array[n] int<lower=0, upper=1> y;
}
parameters {
  vector[k] slopes;
}
model {
  slopes ~ std_normal();
  target += reduce_sum(part, y, 1, x, slopes);
}
