// Finds which centred effects are correlated with which, and through which coordinate.
//
// For each pair of blocks, the gradient that a bivariate normal would give its correlation is compared with those that
// the draws have. Among three effects or more, each is tied to one other.
#pragma once
#include "proposal.hpp"

namespace stanserve {

// Returns the members' distances from their locations, in units of their sd, with one draw in each row.
inline Eigen::ArrayXXd standardised(const proposal& prior, const MatrixXd& positions) {
  Eigen::ArrayXXd found(positions.rows(), prior.members.size());
  for (size_t j = 0; j < prior.members.size(); ++j) {
    const member& one = prior.members[j];
    found.col(j) = positions.col(one.index).array() - one.location;
    for (const term& link : one.terms)
      found.col(j) -= link.prior * positions.col(link.parent).array();
  }
  return found.colwise() * (-positions.col(prior.law.scale)).array().exp();
}

// Sets the precisions that follow from the law alone, as they do when the scale is the sd.
inline void take_sd_from_scale(proposal& prior) {
  const double stretch = prior.law.is_tied() ? std::cosh(prior.law.correlation_rate * prior.law.correlation_centre) : 1;
  for (member& one : prior.members)
    one.share = std::exp(-2 * prior.law.centre) * stretch * stretch;
}

inline void tie(proposal& prior, proposal& partner, int correlation, double rate, double centre) {
  scale_law& law = prior.law;
  law.partner_scale = partner.law.scale, law.correlation = correlation;
  law.correlation_rate = rate, law.correlation_centre = centre;
  for (size_t j = 0; j < prior.members.size(); ++j) {
    member &one = prior.members[j], &other = partner.members[j];
    one.tie = -other.location;
    one.term_of(other.index).tie = 1;
    for (const term& link : other.terms)
      one.term_of(link.parent).tie = -link.prior;
  }
  take_sd_from_scale(prior), take_sd_from_scale(partner);
}

// `candidates` are the coordinates that may be correlations. Of two variables, the one that is fitted first is tied.
inline void tie_correlated(std::vector<proposal>& priors, const history& seen, const std::vector<int>& candidates) {
  constexpr double least_agreement = 0.7;  // Its own prior, and any third effect, also move a correlation's gradient.
  auto may_correlate = [](const proposal& it) { return it.is_rough && it.law.prior_power == -2 && !it.law.is_tied(); };
  auto rank = [](const proposal& it) { return std::tuple(it.owner.size, -it.owner.first, it.members[0].index); };
  std::vector<proposal*> sorted;
  for (proposal& each : priors)
    if (may_correlate(each))
      sorted.push_back(&each);
  std::stable_sort(sorted.begin(), sorted.end(), [&](auto a, auto b) { return rank(*a) < rank(*b); });
  for (proposal* prior : sorted)
    for (proposal* partner : sorted) {
      if (rank(*partner) >= rank(*prior) || prior->law.is_tied() || partner->law.is_tied()
          || partner->members.size() != prior->members.size() || partner->law.scale == prior->law.scale)
        continue;
      const Eigen::ArrayXXd own = standardised(*prior, seen.positions), other = standardised(*partner, seen.positions);
      const ArrayXd squares = own.square().rowwise().sum(), others = other.square().rowwise().sum();
      const ArrayXd products = (own * other).rowwise().sum();
      double best = least_agreement, best_rate = 0;
      int found = -1;
      for (int index : candidates)
        for (double rate : {1.0, 0.5}) {  // Stan's correlation matrices, and a number between -1 and 1.
          const ArrayXd rho = (rate * seen.positions.col(index)).array().tanh();
          const ArrayXd misses = (squares - 2 * rho * products + rho.square() * others) / (1 - rho.square());
          const ArrayXd expected = rate * (rho * (own.cols() - misses) + products - rho * others);
          const ArrayXd slopes = seen.gradients.col(index);
          if (double agreement = 1 - std::pow(spread(slopes - expected) / spread(slopes), 2); agreement > best)
            best = agreement, best_rate = rate, found = index;
        }
      if (found >= 0)
        tie(*prior, *partner, found, best_rate, seen.positions.col(found).mean());
    }
}

}  // namespace stanserve
