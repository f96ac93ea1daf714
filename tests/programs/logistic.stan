// A regression as people write it by hand.
data {
  int N, K;
  matrix[N, K] X;
  array[N] int y;
}
parameters {
  real a;
  vector[K] b;
}
model {
  a ~ normal(0, 2);
  b ~ normal(0, 2);
  y ~ bernoulli_logit(a + X * b);
}
