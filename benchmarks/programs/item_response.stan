// The two-parameter logistic model, with hierarchical priors on the items.
data {
  int<lower=0> n, people, items;
  array[n] int person, item, correct;
}
parameters {
  vector[people] ability;
  real mean_difficulty;
  real<lower=0> sd_difficulty, sd_discrimination;
  vector[items] difficulty, discrimination;
}
model {
  ability ~ std_normal();
  discrimination ~ std_normal();
  difficulty ~ normal(mean_difficulty, sd_difficulty);
  [mean_difficulty, sd_difficulty, 2 * sd_discrimination] ~ normal(0, 2);
  correct ~ bernoulli_logit(exp(sd_discrimination * discrimination)[item] .* (ability[person] - difficulty[item]));
}
