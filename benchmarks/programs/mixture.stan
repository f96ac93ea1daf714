// The shipped gaussian_mixture with its defaults, written as a loop over points.
data {
  int<lower=0> n;
  vector[n] x;
}
parameters {
  simplex[2] ratio;
  real mu;
}
model {
  mu ~ normal(0, 100);
  for (i in 1 : n) target += log_mix(ratio[1], normal_lpdf(x[i] | 0, 1), normal_lpdf(x[i] | mu, 1));
}
