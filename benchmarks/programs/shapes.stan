// Densities whose quantiles are known, for counting fits that pass their verdict although they are wrong.
data {
  int shape;
  int<lower=1> n;
  vector[n] scale;
  real setting;
}
parameters {
  vector[n] x;
}
model {
  vector[n] z = x ./ scale;
  if (shape == 1) z ~ std_normal();
  if (shape == 2) z ~ student_t(setting, 0, 1);
  if (shape == 3) { // Neal's funnel.
    z[1] ~ std_normal();
    z[2 : n] ~ normal(0, exp(setting * z[1] / 2));
  }
  if (shape == 4) { // Two modes of equal mass, one of them `setting` times as narrow.
    target += log_sum_exp(normal_lpdf(z | -4, 1), normal_lpdf(z | 4 / setting, 1 / setting));
  }
  if (shape == 5) { // A banana.
    z[1] ~ std_normal();
    z[2 : n] ~ normal(setting * square(z[1]), 1);
  }
  if (shape == 6) { // An autoregression, in which every direction has another scale.
    z[1] ~ std_normal();
    z[2 : n] ~ normal(setting * z[1 : n - 1], sqrt(1 - square(setting)));
  }
  if (shape == 7) z ~ logistic(0, 1);
}
