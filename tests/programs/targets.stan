// Posteriors with known answers, one for each value of `kind`.
data {
  int kind, n;
  matrix[n, n] root;
  real setting;
}
parameters {
  vector[n] x;
}
model {
  vector[n] z = mdivide_left_tri_low(root, x);
  if (kind == 1) z ~ std_normal();
  if (kind == 2) z ~ student_t(setting, 0, 1);
  if (kind == 7) { // A funnel whose axis drifts with its scale, which keeps warmup from learning it.
    z[1] ~ std_normal();
    z[2 : n] ~ normal(z[1] / 50, exp(setting * z[1] / 2));
  }
  if (kind == 3) { // Neal's funnel.
    z[1] ~ std_normal();
    z[2 : n] ~ normal(0, exp(setting * z[1] / 2));
  }
  if (kind == 4) { // Two modes of equal mass, one of them `setting` times as narrow.
    target += log_sum_exp(normal_lpdf(z | -20, 1), normal_lpdf(z | 20, 1 / setting));
  }
  if (kind == 5) { // Chains that start below -1.2 are trapped in a mode without mass.
    target += log_sum_exp(normal_lpdf(z | 0, 0.01), normal_lpdf(z | -2.4, 0.01) - 300);
  }
  if (kind == 6) { // A wall.
    if (z[1] > (setting > 0 ? setting : 1.5)) reject("too far");
    z ~ std_normal();
  }
}
generated quantities {
  real noisy = normal_rng(x[1], 1);
}
