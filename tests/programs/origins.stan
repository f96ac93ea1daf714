// Many ways to count from a fixed row. For a fit of 20 years in a row, each of `columns` is t less the fit's first t.
functions {
  void check(vector v) { }
  vector from_first(vector v) {
    real first = v[1];
    return v - first;
  }
}
data {
  int n;
  vector[n] t, y;
  matrix[n, 2] T;
}
transformed data {
  check(t);
  matrix[n, 6] z;
  vector[n] since = t - t[1];
  z[ : , 1] = from_first(t);
  z[ : , 2] = t - t[size(t)] + 19;
  z[ : , 3] = t - mean(head(t, 3)) + 1;
  z[ : , 4] = (T - rep_matrix(T[1, : ], n))[ : , 2];
  z[ : , 5] = 19 * since / max(since);
  tuple(real, ) origin = (t[1], );
  for (i in 1 : n) z[i, 6] = t[i] - origin.1;
}
parameters {
  real start, slope;
}
transformed parameters {
  vector[n] doubled = 2 * t;
  vector[n] halved = (doubled - doubled[1]) / 2;
}
model {
  y ~ normal(start + slope * since, 1);
}
generated quantities {
  matrix[n, 8] columns = append_col(z, append_col(halved, 19 * (t - t[1]) / (t[n] - t[1])));
  vector[n] expected = start + slope * since;
  vector[n] steps = t - append_row(t[1], head(t, n - 1));
}
