// Coordinates that share a scale, each written as its conditional mean plus its conditional spread times a new one.
//
// Given its parents, a member x is taken to be normal, as the product of a prior and of what the data says:
//   precision = share * prior weight + (1 - share) * data weight
//   mean      = (share * prior weight * prior location + pull weight * data pull) / precision
// The weights are powers of the scale, and the location and the pull are linear in the parents. The sampler moves in
// z = (x - mean) sqrt(precision). That is non-centred where the prior rules, and centred where the data does.
#pragma once
#include <vector>

#include "model/target.hpp"

namespace stanserve {

// The three weights at one value of the scale, and the derivatives of their logarithms by the scale's coordinate.
struct weights {
  double prior, data, pull;
  double prior_slope, data_slope, pull_slope;
};

// How the weights follow the scale's coordinate. They are all 1 at `centre`, so z has about the units of x.
struct scale_law {
  int scale = 0;
  bool is_bounded = false;  // Whether the scale is the logistic function of its coordinate, and not the exponential.
  double centre = 0;
  // An sd that is written centred has -2, 0 and 0; non-centred, it has 0, 2 and 1.
  double prior_power = 0, data_power = 0, pull_power = 0;

  weights at(double coordinate) const {
    double level = log_scale(coordinate) - log_scale(centre), slope = is_bounded ? 1 / (1 + std::exp(coordinate)) : 1;
    return {std::exp(prior_power * level), std::exp(data_power * level), std::exp(pull_power * level),
            prior_power * slope,           data_power * slope,           pull_power * slope};
  }

 private:
  double log_scale(double coordinate) const { return is_bounded ? -std::log1p(std::exp(-coordinate)) : coordinate; }
};

// A parent's coefficients in a member's prior location and in its data pull.
struct term {
  int parent;
  double prior, data;
};

// A member's distribution, given its parents.
struct conditional {
  double location, pull, variance, sd, mean;
};

struct member {
  int index = 0;
  double share = 1, location = 0, pull = 0;
  std::vector<term> terms;

  template <typename Position>
  conditional given(const weights& by, const Position& x) const {
    conditional found{location, pull};
    for (const term& each : terms)
      found.location += each.prior * x[each.parent], found.pull += each.data * x[each.parent];
    found.variance = 1 / (share * by.prior + (1 - share) * by.data);
    found.sd = std::sqrt(found.variance);
    found.mean = (share * by.prior * found.location + by.pull * found.pull) * found.variance;
    return found;
  }

  // Adds to the parents' gradients `sign` times what reaches them through this member, which is at `x` with gradient
  // `slope`. Returns the same for the scale, with the gradient of the log Jacobian.
  template <typename Gradient>
  double pass_on(const weights& by, const conditional& at, double x, double slope, double sign,
                 Gradient&& gradient) const {
    const double prior = share * by.prior * at.variance, pull = by.pull * at.variance, passed = sign * slope;
    for (const term& each : terms)
      gradient[each.parent] += passed * (prior * each.prior + pull * each.data);
    double narrowing = prior * by.prior_slope + (1 - prior) * by.data_slope;
    double shift = prior * by.prior_slope * at.location + pull * by.pull_slope * at.pull - narrowing * at.mean;
    return passed * (shift - 0.5 * narrowing * (x - at.mean)) - 0.5 * sign * narrowing;
  }
};

struct block {
  scale_law law;
  std::vector<member> members;  // Each comes after any of its parents.
};

}  // namespace stanserve
