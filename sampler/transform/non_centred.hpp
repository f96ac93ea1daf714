// Finds the standard normal effects that a coordinate multiplies.
//
// If the likelihood sees z only as t z, then its gradient by log t is the sum of z times its gradient by z.
#pragma once
#include <optional>

#include "proposal.hpp"

namespace stanserve {

// The scale's own prior, and any correlation between effects, keep the two sides from agreeing exactly.
constexpr double least_agreement = 0.7;

// With the multiplier gone, the likelihood has no say, and the members must be left with about a standard prior.
inline bool is_standard_without_scale(const target& model, const proposal& prior, const variable& scales, VectorXd at) {
  constexpr double vanishing = 12;  // As the log of a factor.
  constexpr double most_misfit = 0.5;  // Allows for a prior with heavy tails.
  // Correlated effects reach the likelihood through each other's multipliers too.
  const variable moved = int(prior.members.size()) < prior.owner.size ? scales : variable{prior.law.scale, 1};
  at.segment(moved.first, moved.size).array() -= vanishing / prior.law.pull_power;
  const VectorXd gradient = probe(model, at);
  double misfit = 0, size = 0;
  for (const member& one : prior.members)
    misfit += std::abs(gradient[one.index] + at[one.index]), size += std::abs(at[one.index]);
  return misfit < most_misfit * size;
}

// `scales` is the variable that holds the scale. Where it has several, each may go with a row or a column of `owner`.
inline std::optional<proposal> non_centred_prior(const target& model, const history& seen, const variable& owner,
                                                 const variable& scales, int scale) {
  struct slice {
    int first, count, stride;
  };
  std::vector<slice> slices{{owner.first, owner.size, 1}};
  if (int place = scale - scales.first, count = owner.size / scales.size;
      scales.size > 1 && count > 1 && owner.size % scales.size == 0)
    slices.insert(slices.end(), {{owner.first + place, count, scales.size}, {owner.first + place * count, count, 1}});

  const ArrayXd level = deviations(seen.positions.col(scale));
  auto detrended = [&](const ArrayXd& values) -> ArrayXd {
    return deviations(values) - level * (level * values).sum() / level.square().sum();
  };
  const ArrayXd slopes = detrended(seen.gradients.col(scale));
  std::optional<proposal> best;
  double best_agreement = least_agreement;
  for (const auto& [first, count, stride] : slices) {
    ArrayXd sums = ArrayXd::Zero(level.size());
    for (int j = 0, index = first; j < count; ++j, index += stride)
      sums += seen.positions.col(index).array() * (seen.gradients.col(index) + seen.positions.col(index)).array();
    sums = detrended(sums);
    const double product = (sums * slopes).sum(), power = product / sums.square().sum();
    const double agreement = std::abs(product) / std::sqrt(sums.square().sum() * slopes.square().sum());
    // The multiplier is the scale or its root, or one over either.
    const double rounded = std::copysign(std::abs(power) > 0.7 ? 1 : 0.5, power);
    if (!(agreement > best_agreement && std::abs(std::log(power / rounded)) < std::log(2)))
      continue;
    best_agreement = agreement;
    best = proposal{{{scale, false, seen.positions.col(scale).mean(), 0, 2 * rounded, rounded}}, owner};
    for (int j = 0; j < count; ++j)
      best->members.push_back({first + j * stride});
  }
  const VectorXd latest = seen.positions.bottomRows(1).transpose();
  return best && is_standard_without_scale(model, *best, scales, latest) ? best : std::nullopt;
}

}  // namespace stanserve
