# A coin, as books from before 2017 write it. Its names are legal in Stan and taken in C++.
functions {
  real coin_log(int flip, real chance) {
    return bernoulli_log(flip, chance);
  }
#include lib/old.stanfunctions
}
data { int<lower=0> EOF; int<lower=0, upper=1> log_prob[EOF]; real size_t; real errno; }
parameters { real<lower=0, upper=1> M_PI; }
model {
  real RNG; RNG <- main(M_PI);


  increment_log_prob(beta_log(RNG, 1, 1));
  for (linux in 1:EOF) log_prob[linux] ~ coin(RNG);
  if (size_t > 0) reject("size_t is ", size_t);
}
generated quantities {
  real class; real NULL; real chain; real model_name;
  class <- errno; NULL <- 2; chain <- 3; model_name <- 4;
}
