// Functions that are not templates in C++, or are named like the runtime's own; and what Stan would hand to TBB.
functions {
  int ints() { return 1; }
  int form() { return 2; }
  int density() { return 3; }
  int column() { return 4; }
  int outputs() { return 5; }
  real part(array[] real y, int start, int end, real mu) { return normal_lpdf(y | mu, 1); }
  vector shard(vector mu, vector unused, data array[] real y, data array[] int none) {
    return [normal_lpdf(y | mu[1], 1)]';
  }
}
transformed data {
  array[4] real y = {1, 2, 3, 4};
  array[2, 2] real shards = {{1, 2}, {3, 4}};
  array[2, 0] int none;
  array[2] vector[0] unused;
}
parameters {
  real mu;
}
model {
  profile("likelihood") {
    target += ints() * reduce_sum(part, y, 1, mu) + reduce_sum_static(part, y, 1, mu);
    target += sum(map_rect(shard, [mu]', unused, shards, none));
  }
}
generated quantities {
  int total = ints() + form() + density() + column() + outputs();
}
