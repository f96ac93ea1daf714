// The shipped linear_regression with a lasso prior and a known noise, written as a loop over rows.
data {
  int<lower=0> n;
  int<lower=1> N;
  int<lower=1> M;
  matrix[n, N] x;
  matrix[n, M] y;
}
parameters {
  matrix[N, M] A;
}
model {
  target += -sum(abs(A));
  for (i in 1 : n) y[i] ~ normal(x[i] * A, 1);
}
