// One awkward density for each value of `kind`, over the parameters that the data gives a size.
data {
  int kind;
  int free, positive, shares;
  real unit;
}
parameters {
  vector[free] raw;
  vector<lower=0>[positive] s;
  array[shares] simplex[4] p;
}
transformed parameters {
  vector[free] x = raw / unit;
}
model {
  if (kind == 1) { // A minimum at 0 if there is one x, and otherwise a saddle.
    x ~ normal(0, 5);
    9 ~ normal(x[1] * x[free], 1);
  }
  if (kind == 2 || kind == 3) { // A straight ridge and a curved one.
    3 ~ normal(kind == 2 ? x[1] + x[free] : x[1] * x[free], 0.1);
    x[2 : free - 1] ~ std_normal();
  }
  if (kind == 4) { // A correlation of -0.99999999.
    3 ~ normal(x[1] + x[2], 1e-4);
    x ~ std_normal();
  }
  if (kind == 5) { // A lasso, whose mode is y shrunk towards 0 by 1.
    x ~ double_exponential(0, 1);
    linspaced_vector(free, 0, 3) ~ normal(x, 1);
  }
  if (kind == 6) { // Modes on bounds.
    -1 ~ normal(s, 1);
    for (k in 1 : shares) {
      {0, 0, 3, 1} ~ multinomial(p[k]);
    }
  }
  if (kind == 7) { // Classes that a line separates.
    {0, 0, 1, 1} ~ bernoulli_logit(x[1] + x[2] * [1, 2, 3, 4]');
  }
  if (kind == 8) { // No upper limit as s shrinks.
    0 ~ normal(0, s);
  }
  if (kind == 9) { // Paths that start below 0 find no slope, and fail.
    target += x[1] < 0 ? -50 : -square(x[1] - 5) / 2;
  }
}
