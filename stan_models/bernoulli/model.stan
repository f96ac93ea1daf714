data {
  int<lower=0> n;
  array[n] int<lower=0, upper=1> x;
  real<lower=0> alpha;
  real<lower=0> beta;
  int<lower=0, upper=1> with_log_lik;
  int<lower=0, upper=1> with_x_rep;
}
transformed data {
  if (!(alpha > 0) || is_inf(alpha)) reject("alpha is ", alpha, ", but must be positive and finite");
  if (!(beta > 0) || is_inf(beta)) reject("beta is ", beta, ", but must be positive and finite");
  int successes = sum(x);
}
parameters {
  real<lower=0, upper=1> theta;
}
model {
  // The prior times the likelihood.
  theta ~ beta(alpha + successes, beta + (n - successes));
}
generated quantities {
  vector[with_log_lik * n] log_lik;
  array[with_x_rep * n] int x_rep;
  for (i in 1 : with_log_lik * n) log_lik[i] = bernoulli_lpmf(x[i] | theta);
  for (i in 1 : with_x_rep * n) x_rep[i] = bernoulli_rng(theta);
}
