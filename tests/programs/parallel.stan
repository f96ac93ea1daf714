// One likelihood, divided in each of the ways that Stan offers.
functions {
  real part(array[] real y, int from, int to, real mu, real sigma) {
    profile("part") {
      if (mu > 1e6) reject("mu is too large");
      return normal_lpdf(y | mu, sigma);
    }
  }
  real nested(array[] real y, int from, int to, real mu, real sigma) {
    return reduce_sum(part, y, 1, mu, sigma);
  }
  vector shard(vector shared, vector own, data array[] real y, data array[] int unused) {
    return [normal_lpdf(y | shared[1], shared[2])]';
  }
}
data {
  int way;
  array[5, 200] real y;
}
transformed data {
  array[1000] real flat = to_array_1d(y);
  array[5] vector[0] nothing;
  array[5, 0] int unused;
}
parameters {
  real mu;
}
model {
  if (way == 1) target += reduce_sum(part, flat, 1, mu, 2.0);
  if (way == 2) target += reduce_sum_static(nested, flat, 70, mu, 2.0);
  if (way == 3) target += sum(map_rect(shard, [mu, 2]', nothing, y, unused));
}
