// Coordinates that share a scale, each written as its conditional mean plus its conditional spread times a new one.
//
// Given its parents, a member x is taken to be normal, as the product of a prior and of what the data says:
//   precision = share * prior weight + (1 - share) * data weight
//   mean      = (share * prior weight * prior location + pull weight * data pull) / precision
// The weights are powers of the scale, and the location and the pull are linear in the parents. The sampler moves in
// z = (x - mean) sqrt(precision). That is non-centred where the prior rules, and centred where the data does.
//
// A block may be tied to a partner by a correlation r. Its prior weight is then divided by 1 - r^2, and its location
// moves by r times the ratio of the two scales, times the partner's distance from its own location.
#pragma once
#include <algorithm>
#include <vector>

#include "model/target.hpp"

namespace stanserve {

// The three weights at one value of the scale, and the derivatives of their logarithms by the scale's coordinate.
struct weights {
  double prior, data, pull;
  double prior_slope, data_slope, pull_slope;
  // The weight of a tie, and by the correlation's coordinate, its derivative and that of the log of the prior weight.
  double tie = 0, tie_turn = 0, prior_turn = 0;
};

// How the weights follow the scale's coordinate. They are all 1 at `centre`, so z has about the units of x.
struct scale_law {
  int scale = 0;
  bool is_bounded = false;  // Whether the scale is the logistic function of its coordinate, and not the exponential.
  double centre = 0;
  // An sd that is written centred has -2, 0 and 0; non-centred, it has 0, 2 and 1.
  double prior_power = 0, data_power = 0, pull_power = 0;

  // The correlation is tanh(rate * its coordinate).
  int partner_scale = -1, correlation = -1;
  double correlation_rate = 0, correlation_centre = 0;

  bool is_tied() const { return correlation >= 0; }

  // Leaves out any tie.
  weights at(double coordinate) const {
    double level = log_scale(coordinate) - log_scale(centre), slope = is_bounded ? 1 / (1 + std::exp(coordinate)) : 1;
    return {std::exp(prior_power * level), std::exp(data_power * level), std::exp(pull_power * level),
            prior_power * slope,           data_power * slope,           pull_power * slope};
  }

  template <typename Position>
  weights given(const Position& x) const {
    weights found = at(x[scale]);
    if (is_tied()) {
      const double angle = correlation_rate * x[correlation], ratio = std::exp(x[scale] - x[partner_scale]);
      const double r = std::tanh(angle), stretch = std::cosh(angle);
      found.prior *= std::pow(stretch / std::cosh(correlation_rate * correlation_centre), 2);
      found.tie = r * ratio, found.tie_turn = correlation_rate * ratio / (stretch * stretch);
      found.prior_turn = 2 * correlation_rate * r;
    }
    return found;
  }

 private:
  double log_scale(double coordinate) const { return is_bounded ? -std::log1p(std::exp(-coordinate)) : coordinate; }
};

// A parent's coefficients in a member's prior location, in its data pull, and in its partner's distance.
struct term {
  int parent;
  double prior = 0, data = 0, tie = 0;
};

// A member's distribution, given its parents.
struct conditional {
  double location, pull, tie, variance, sd, mean;
};

struct member {
  int index = 0;
  double share = 1, location = 0, pull = 0;
  std::vector<term> terms;
  double tie = 0;

  term& term_of(int parent) {
    auto found = std::find_if(terms.begin(), terms.end(), [&](const term& each) { return each.parent == parent; });
    return found == terms.end() ? terms.emplace_back(term{parent}) : *found;
  }

  template <typename Position>
  conditional given(const weights& by, const Position& x) const {
    conditional found{location, pull, tie};
    for (const term& each : terms) {
      const double parent = x[each.parent];
      found.location += each.prior * parent, found.pull += each.data * parent, found.tie += each.tie * parent;
    }
    found.location += by.tie * found.tie;
    found.variance = 1 / (share * by.prior + (1 - share) * by.data);
    found.sd = std::sqrt(found.variance);
    found.mean = (share * by.prior * found.location + by.pull * found.pull) * found.variance;
    return found;
  }

  // Adds to the gradients of its parents and of its law's coordinates `sign` times what reaches them through this
  // member, which is at `x` with gradient `slope`, and through the log Jacobian.
  template <typename Gradient>
  void pass_on(const scale_law& law, const weights& by, const conditional& at, double x, double slope, double sign,
               Gradient&& gradient) const {
    const double prior = share * by.prior * at.variance, pull = by.pull * at.variance, passed = sign * slope;
    for (const term& each : terms)
      gradient[each.parent] += passed * (prior * (each.prior + by.tie * each.tie) + pull * each.data);
    // By the logs of the precision and of the prior weight.
    const double narrowing = -0.5 * (passed * (x + at.mean) + sign);
    const double firming = prior * (narrowing + passed * at.location);
    gradient[law.scale] += firming * by.prior_slope + narrowing * (1 - prior) * by.data_slope
                           + passed * pull * at.pull * by.pull_slope;
    if (law.is_tied()) {
      const double tying = passed * prior * at.tie;
      gradient[law.scale] += tying * by.tie, gradient[law.partner_scale] -= tying * by.tie;
      gradient[law.correlation] += tying * by.tie_turn + firming * by.prior_turn;
    }
  }
};

struct block {
  scale_law law;
  std::vector<member> members;  // Each comes after any of its parents.
};

}  // namespace stanserve
