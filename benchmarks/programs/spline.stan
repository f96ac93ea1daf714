// A penalised spline, whose coefficients are a random walk.
data {
  int<lower=0> n, knots;
  matrix[n, knots] basis;
  vector[n] y;
}
parameters {
  real level;
  vector[knots] step;
  real<lower=0> tau, sigma;
}
model {
  level ~ normal(0, 5);
  step ~ std_normal();
  [tau, sigma] ~ std_normal();
  y ~ normal_id_glm(basis, level, tau * cumulative_sum(step), sigma);
}
