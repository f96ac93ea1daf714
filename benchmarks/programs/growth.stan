// A straight line for each individual, centred on the population's.
data {
  int<lower=0> n, individuals;
  array[n] int<lower=1, upper=individuals> individual;
  vector[n] age, weight;
}
parameters {
  vector[individuals] level, rate;
  real mean_level, mean_rate;
  real<lower=0> sd_level, sd_rate, sigma;
}
model {
  [mean_level, mean_rate] ~ normal(0, 1000);
  [sd_level, sd_rate, sigma] ~ cauchy(0, 25);
  level ~ normal(mean_level, sd_level);
  rate ~ normal(mean_rate, sd_rate);
  weight ~ normal(level[individual] + rate[individual] .* age, sigma);
}
