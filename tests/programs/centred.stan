// Many ways to standardise. Each column of `z` must come out as (x - mean(x)) / sd(x) with the fit's mean and sd.
functions {
  real average(vector v) {
    real total = 0;
    for (value in v) total += value;
    return total / num_elements(v);
  }
  vector standardise(vector v) {
    real centre = average(v);
    if (sd(v) == 0) return v;
    return (v - centre) / sd(v);
  }
  vector twice_removed(vector v) {
    return standardise(v);
  }
}
data {
  int<lower=0> n;
  int K;
  vector[n] x;
  matrix[n, K] X;
  vector[n] y;
}
transformed data {
  matrix[n, 8] z;
  z[ : , 1] = (x - mean(x)) / sd(x);
  z[ : , 2] = twice_removed(x);

  real centre = 0, squares = 0;
  for (i in 1 : n) centre += x[i];
  centre /= n;
  for (i in 1 : n) squares += square(x[i] - centre);
  for (i in 1 : n) z[i, 3] = (x[i] - centre) / sqrt(squares / (n - 1));

  vector[K] means;
  matrix[n, K] in_place = X;
  for (k in 1 : K) {
    means[k] = mean(X[ : , k]);
    in_place[ : , k] -= mean(in_place[ : , k]);
    in_place[ : , k] /= sqrt(dot_self(in_place[ : , k]) / (n - 1));
  }
  z[ : , 4] = in_place[ : , 2];
  z[ : , 5] = (X - rep_matrix(means', n))[ : , 2] / sd(col(X, 2));

  for (i in 1 : n) {
    real local = sum(x) / n;
    z[i, 6] = (x[i] - local) / sqrt(variance(x));
  }
  {
    real total = 0;
    int i = 1;
    while (i <= n) {
      total = total + X[i, 2];
      i += 1;
    }
    z[ : , 7] = (x - total / rows(X)) / sd(x);
  }
  z[ : , 8] = x;
}
parameters {
  real level, slope;
  real<lower=0> noise;
}
model {
  y ~ normal(level + slope * z[ : , 1], noise);
}
generated quantities {
  matrix[n, 8] columns = z;
  columns[ : , 8] = (x - mean(x)) / sd(x);
  real raw_level = level - slope * mean(x) / sd(x);
  real average_prediction = mean(level + slope * z[ : , 1]);
  vector[n] log_lik;
  for (i in 1 : n) log_lik[i] = normal_lpdf(y[i] | level + slope * z[i, 3], noise);
}
