// Learns a hierarchy from warmup's draws: proposes blocks, completes each on the earlier draws, and keeps those that
// the later draws confirm.
#pragma once
#include <set>

#include "centred.hpp"
#include "correlated.hpp"
#include "data_term.hpp"
#include "hierarchy.hpp"
#include "non_centred.hpp"

namespace stanserve {

// Effects outnumber what they follow, so this puts the lowest level first.
inline std::vector<variable> largest_first(std::vector<variable> found) {
  std::stable_sort(found.begin(), found.end(), [](variable one, variable other) { return one.size > other.size; });
  return found;
}

// Returns the coordinates that may be scales, given how closely each one's gradient follows its position.
inline std::vector<int> possible_scales(const std::vector<variable>& variables, const VectorXd& correlations,
                                        const hierarchy& present) {
  constexpr double nearly_normal = -0.92;  // A normal has -1. Above this, a change of variables can gain a tenth.
  constexpr int largest_variable = 12;     // In a larger one, only the first element is tried.
  constexpr size_t most = 16;              // Each costs two gradients, even where there is nothing to find.
  std::vector<int> found;
  for (const variable& each : variables)
    for (int index = each.first; index < each.first + (each.size > largest_variable ? 1 : each.size); ++index)
      if (correlations[index] > nearly_normal)
        found.push_back(index);
  std::stable_sort(found.begin(), found.end(), [&](int a, int b) { return correlations[a] > correlations[b]; });
  found.resize(std::min(found.size(), most));
  auto keep = [&](int scale) {
    if (!std::count(found.begin(), found.end(), scale))
      found.push_back(scale);
  };
  for (const block& each : present.blocks)
    keep(each.law.scale);
  for (const auto& each : present.layers)
    if (const std::vector<dependence> links = each->dependences(); !links.empty())
      keep(links[0].parent);
  return found;
}

// Returns the coordinates of as many of the last variables as fit.
inline std::vector<int> smallest_coordinates(const std::vector<variable>& variables, size_t most) {
  std::vector<int> found;
  for (auto each = variables.rbegin(); each != variables.rend() && found.size() + each->size <= most; ++each)
    for (int index = each->first; index < each->first + each->size; ++index)
      found.push_back(index);
  return found;
}

// As logarithms. Once a block is in use, the draws go where it is needed, and a window may happen to miss that.
constexpr double gain_to_enter = 0.2, gain_to_stay = -0.1;

class hierarchy_search {
 public:
  double total_gain = 0;  // What the blocks of the last run promised.

  hierarchy_search(const target& model, const std::vector<variable>& variables, history seen)
      : model_(model), variables_(variables), seen_(std::move(seen)), is_member_(seen_.positions.cols()) {}

  // Blocks are fitted from the lowest level up. Each leaves its parents the gradients that they will have under it.
  hierarchy run(const std::vector<int>& scales, const hierarchy& present) {
    const std::vector<proposal> proposals = propose(scales);
    std::set<std::pair<int, int>> known;
    for (const block& each : present.blocks)
      for (const member& one : each.members)
        known.emplace(each.law.scale, one.index);
    hierarchy found;
    for (const variable& owner : variables_) {
      std::vector<std::pair<double, const proposal*>> confirmed;
      for (const proposal& each : proposals) {
        if (each.owner.first != owner.first || !is_free(each))
          continue;
        const double least = known.count({each.law.scale, each.members.back().index}) ? gain_to_stay : gain_to_enter;
        if (double promised = gain(each); promised > least)
          confirmed.emplace_back(promised, &each);
      }
      // A tied block goes before its partner is taken.
      auto rank = [](auto it) { return it.second->law.is_tied() ? INFINITY : it.first; };
      std::stable_sort(confirmed.begin(), confirmed.end(), [&](auto a, auto b) { return rank(a) > rank(b); });
      for (const auto& [promised, each] : confirmed)
        if (is_free(*each))
          adopt(*each, found), total_gain += promised;
    }
    std::reverse(found.blocks.begin(), found.blocks.end());
    return found;
  }

 private:
  static constexpr size_t most_shared = 16;  // Coordinates of the smallest variables, which any pull may use.
  static constexpr double judging_share = 0.4;
  const target& model_;
  const std::vector<variable>& variables_;
  history seen_;
  std::vector<bool> is_member_;
  const std::vector<int> shared_ = smallest_coordinates(variables_, most_shared);

  std::vector<proposal> propose(const std::vector<int>& scales) const {
    const VectorXd middle = seen_.middle(), sds = seen_.sds();
    centred_search centred(model_, variables_, middle, sds);
    std::vector<proposal> found;
    for (int scale : scales) {
      for (proposal& each : centred.priors_with(scale))
        add_variants(std::move(each), found);
      auto holder = std::find_if(variables_.begin(), variables_.end(), [&](variable it) { return it.holds(scale); });
      for (const variable& owner : variables_)
        if (owner.size > 1 && !owner.holds(scale))
          if (auto prior = non_centred_prior(model_, seen_, owner, *holder, scale))
            found.push_back(std::move(*prior));
    }
    tie_correlated(found, seen_, shared_);
    return found;
  }

  // An element of a series also hears of the data through those after it, and through more of them as the scale
  // shrinks. That precision goes as the prior's to the power 1/2 for a random walk, and 3/4 for one of second order.
  static void add_variants(proposal prior, std::vector<proposal>& found) {
    const member& last = prior.members.back();
    const int order = std::count_if(last.terms.begin(), last.terms.end(), [&](term link) {
      return prior.owner.holds(link.parent);
    });
    if (order > 0) {
      scale_law& law = found.emplace_back(prior).law;
      law.data_power = law.pull_power = law.prior_power * (1 - 0.5 / order);
    }
    found.push_back(std::move(prior));
  }

  // Whether the block can come before all that have been adopted.
  bool is_free(const proposal& prior) const {
    for (const member& one : prior.members) {
      auto is_taken = [&](const term& link) { return is_member_[link.parent]; };
      if (is_member_[one.index] || std::any_of(one.terms.begin(), one.terms.end(), is_taken))
        return false;
    }
    const scale_law& law = prior.law;
    const bool is_tie_taken = law.is_tied() && (is_member_[law.partner_scale] || is_member_[law.correlation]);
    return !is_member_[law.scale] && !is_tie_taken;
  }

  // What a member's pull may use: its prior's parents, the shared coordinates, and other effects of the same group.
  void list_candidates(const proposal& prior, const member& one, const std::vector<bool>& is_later,
                       std::vector<int>& found) const {
    found.clear();
    auto add = [&](int index) {
      if (!is_later[index] && index != prior.law.scale && !std::count(found.begin(), found.end(), index))
        found.push_back(index);
    };
    for (const term& link : one.terms)
      add(link.parent);
    for (int index : shared_)
      add(index);
    for (const variable& other : variables_)
      if (other.size == prior.owner.size && other.size > 1 && found.size() < 2 * most_shared)
        add(other.first + one.index - prior.owner.first);
    if (const int count = prior.members.size(); count < prior.owner.size && prior.owner.size % count == 0)
      for (int index : {one.index - 1, one.index + 1, one.index - count, one.index + count})
        if (prior.owner.holds(index))
          add(index);
  }

  std::vector<weights> weights_of(const scale_law& law) const {
    std::vector<weights> found;
    for (const auto& draw : seen_.positions.rowwise())
      found.push_back(law.given(draw));
    return found;
  }

  // Completes a block on the first `count` draws, and changes the gradients of all of them to its variables.
  block complete(const proposal& prior, Eigen::Index count, MatrixXd& gradients) const {
    const MatrixXd& positions = seen_.positions;
    const std::vector<weights> by = weights_of(prior.law);
    data_term_fit fit(positions, {by.begin(), by.begin() + count});
    block whole = prior;
    std::vector<bool> is_later = is_member_;
    std::vector<int> candidates;
    for (auto one = whole.members.rbegin(); one != whole.members.rend(); ++one) {
      is_later[one->index] = true;
      list_candidates(prior, *one, is_later, candidates);
      fit.complete(*one, gradients.col(one->index), candidates);
      for (Eigen::Index i = 0; i < positions.rows(); ++i) {
        const conditional at = one->given(by[i], positions.row(i));
        double& slope = gradients(i, one->index);
        one->pass_on(prior.law, by[i], at, positions(i, one->index), slope, 1, gradients.row(i));
        slope *= at.sd;
      }
    }
    return whole;
  }

  // About the log of how much more efficient the block makes sampling. A coordinate's sd times that of its gradient is
  // 1 for an independent normal, and otherwise tells how many steps it takes to cross. The gain must show in the scale:
  // what only the members gain, a metric can give.
  double gain(const proposal& prior) const {
    const Eigen::Index later = seen_.positions.rows() * judging_share, earlier = seen_.positions.rows() - later;
    MatrixXd gradients = seen_.gradients;
    const block whole = complete(prior, earlier, gradients);
    auto calming = [&](int index) {
      return spread(seen_.gradients.col(index).tail(later)) / spread(gradients.col(index).tail(later));
    };
    const std::vector<weights> by = weights_of(whole.law);
    double of_members = 0;
    ArrayXd changed(later);
    for (const member& one : whole.members) {
      for (Eigen::Index i = 0; i < later; ++i) {
        const conditional at = one.given(by[earlier + i], seen_.positions.row(earlier + i));
        changed[i] = (seen_.positions(earlier + i, one.index) - at.mean) / at.sd;
      }
      of_members += std::log(calming(one.index) * spread(seen_.positions.col(one.index).tail(later)) / spread(changed));
    }
    const double of_scale = std::log(calming(whole.law.scale));
    return std::isfinite(of_members) ? of_scale + std::min(of_scale, 2 * of_members / whole.members.size()) : -INFINITY;
  }

  void adopt(const proposal& prior, hierarchy& found) {
    MatrixXd gradients = seen_.gradients;
    block whole = complete(prior, gradients.rows(), gradients);
    if (!gradients.allFinite())
      return;
    seen_.gradients = std::move(gradients);
    for (const member& one : whole.members)
      is_member_[one.index] = true;
    found.blocks.push_back(std::move(whole));
  }
};

}  // namespace stanserve
