// A small model with one way to behave or misbehave for each value of `mood`.
functions {
  real descend(real x) {
    return x > 0 ? sin(descend(x + 1)) + cos(descend(x + 2)) : 0;
  }
}
data {
  int mood;
}
transformed data {
  real shared = normal_rng(0, 1);
  if (mood == 1) reject("mood 1 is not allowed");
  while (mood == 12) shared = normal_rng(0, 1);
}
parameters {
  real q;
  real<lower=0> s;
}
model {
  if (mood == 2) reject("nowhere is good enough: ", q);
  if (mood == 3) for (i in 1 : 50) print("chatter ", i);
  if (mood == 4) {
    print("Iteration: 150 / 150 [100%]  (Sampling)");
    print("Exception: all is lost");
  }
  if (mood == 5) target += sum(rep_vector(q, 500000000));
  if (mood == 6) target += descend(1);
  if (mood == 7 && q > 3) fatal_error("q went too far");
  if (mood == 8) target += log(0);
  if (mood == 11) target += log_mix(0.5, normal_lpdf(q | -1, 0.01), normal_lpdf(q | 1, 0.01));
  q ~ std_normal();
  s ~ exponential(1);
}
generated quantities {
  real same = shared;
  real fresh = normal_rng(0, 1);
  real half_defined = sqrt(q);
  real tiny = 1e-200 * q;
  real huge = 1e200 * q;
  real unbounded = q > 0 ? positive_infinity() : q;
  vector[8] roots = sqrt(rep_vector(positive_infinity(), 8));
  int count = mood == 10 ? poisson_rng(q) : 123456789;
  array[mood == 9 ? 1000000 : 0] vector[0] nothing;
}
