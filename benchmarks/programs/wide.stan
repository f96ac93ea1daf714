// As many columns as are asked for, at next to no cost in sampling.
data {
  int<lower=1> columns;
}
parameters {
  real mu;
}
model {
  mu ~ std_normal();
}
generated quantities {
  array[columns - 1] real predicted = normal_rng(rep_vector(mu, columns - 1), 1);
}
