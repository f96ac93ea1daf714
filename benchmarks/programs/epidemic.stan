// Daily counts of the infected, from the SIR equations.
functions {
  vector change(real t, vector share, real contact, real recovery) {
    real infections = contact * share[1] * share[2];
    return [-infections, infections - recovery * share[2]]';
  }
}
data {
  int<lower=1> n;
  array[n] real day;
  array[n] int<lower=0> infected;
}
parameters {
  real<lower=0> contact;
  real<lower=0> recovery;
}
model {
  array[n] vector[2] share = ode_rk45(change, [0.99, 0.01]', 0, day, contact, recovery);
  contact ~ lognormal(0, 0.5);
  recovery ~ lognormal(-1, 0.5);
  for (t in 1 : n) infected[t] ~ poisson(1000 * share[t, 2] + 1);
}
