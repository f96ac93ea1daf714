// Two hidden states, summed out by the forward algorithm.
data {
  int<lower=1> n;
  vector[n] y;
}
parameters {
  array[2] simplex[2] transition;
  ordered[2] level;
}
model {
  vector[2] forward = rep_vector(log(0.5), 2);
  level ~ normal([-2, 2], 1);
  for (t in 1 : n) {
    vector[2] before = forward;
    for (to in 1 : 2) {
      array[2] real routes;
      for (from in 1 : 2) routes[from] = before[from] + log(transition[from, to]);
      forward[to] = log_sum_exp(routes) + normal_lpdf(y[t] | level[to], 1);
    }
  }
  target += log_sum_exp(forward);
}
