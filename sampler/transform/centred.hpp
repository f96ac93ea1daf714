// Finds the priors that a coordinate is the scale of, where they are written centred, by asking the model.
//
// The likelihood does not involve such a scale. So the difference between the gradients at two of its values is the
// prior's alone: a power of the scale, times each member's distance from its location. That gives the location exactly,
// as the neck of a funnel demands, from a few dozen gradients however many members there are.
#pragma once
#include <algorithm>
#include <optional>

#include "proposal.hpp"

namespace stanserve {

class centred_search {
 public:
  // `middle` and `sds` are those of the recent draws. The variables come largest first.
  centred_search(const target& model, const std::vector<variable>& variables, const VectorXd& middle,
                 const VectorXd& sds)
      : model_(model), variables_(variables), middle_(middle), sds_(sds), middle_gradient_(probe(model, middle)) {}

  std::vector<proposal> priors_with(int scale) {
    scale_ = scale;
    const response near = respond(0);
    responds_ = near.is_felt;
    std::vector<proposal> found;
    std::vector<bool> is_parent(middle_.size());
    for (const variable& each : variables_) {
      if (std::count(is_parent.begin() + each.first, is_parent.begin() + each.first + each.size, true))
        continue;
      if (std::optional<proposal> prior = prior_of(each, near)) {
        for (const member& one : prior->members)
          for (const term& link : one.terms)
            is_parent[link.parent] = true;
        found.push_back(std::move(*prior));
      }
    }
    return found;
  }

 private:
  // A normal prior follows its power exactly. Any smooth one does so at a far wider scale, and correlated effects do at
  // a far narrower one. These are those distances, and the errors allowed in the power.
  static constexpr double far_wider = 4, far_narrower = 6, exact_error = 1e-5, far_error = 0.03;
  // A program may be slow so far from its posterior. It is asked only for a block that nearly follows a power.
  static constexpr int fewest_to_go_far = 5;
  static constexpr double near_error = 0.5;
  static constexpr double least_power = 0.1;    // A location shows as a power of 0.
  static constexpr double far_precision = 0.6;  // Heavy tails make a prior weaker than its curvature at the peak.
  static constexpr double rounding = 1e-11;     // A smaller relative change in a gradient is no response.
  static constexpr double negligible = 1e-5;    // In sds, or as a share.
  static constexpr int reach = 2, colours = 2 * reach + 1;  // A location may use so many elements before its member.
  static constexpr int few_parents = 8, most_parents = 64;  // Of one variable, that are nudged one at a time.
  static constexpr int most_projections = 3;                // Newton's steps. A normal prior needs one.

  // What moving the scale's coordinate by -1, 0 and 1 from some place does to each gradient.
  struct response {
    double place;
    ArrayXd powers;  // The log of the second change over the first.
    Eigen::Array<bool, -1, 1> is_felt;
  };

  const target& model_;
  const std::vector<variable>& variables_;
  const VectorXd &middle_, &sds_;
  const VectorXd middle_gradient_;
  int scale_ = 0;
  Eigen::Array<bool, -1, 1> responds_;
  // Of the prior that is being measured: its variable, its law, and the scale's coordinate where it is measured.
  variable owner_{};
  scale_law law_;
  double place_ = 0;
  MatrixXd band_;  // For each element, its precision and then its coefficients on those before it. 0 for no member.

  VectorXd gradient(VectorXd at, double scale) const {
    at[scale_] = scale;
    return probe(model_, at);
  }

  response respond(double shift) const {
    const double place = middle_[scale_] + shift;
    ArrayXd at = shift == 0 ? middle_gradient_ : gradient(middle_, place);
    ArrayXd first = at - gradient(middle_, place - 1).array(), second = gradient(middle_, place + 1).array() - at;
    response found{place, (second / first).log(), first.abs() + second.abs() > rounding * at.abs()};
    found.is_felt[scale_] = false;
    return found;
  }

  // What a response shows if it follows the law.
  static double power_at(const scale_law& law, double place) {
    const double at = law.at(place).prior;
    return std::log((law.at(place + 1).prior - at) / (at - law.at(place - 1).prior));
  }

  // Returns the law that a good part of the variable follows, as an sd, a variance, a precision or the root of one.
  std::optional<scale_law> law_of(const response& seen, double error, bool may_be_bounded) const {
    const auto is_felt = seen.is_felt.segment(owner_.first, owner_.size);
    if (!is_felt.any())
      return {};
    for (double power : {-2, 2, -1, 1})
      for (int is_bounded = 0; is_bounded <= may_be_bounded; ++is_bounded) {
        scale_law law{scale_, is_bounded == 1, middle_[scale_], power};
        ArrayXd errors = seen.powers.segment(owner_.first, owner_.size) - power_at(law, seen.place);
        if (4 * (is_felt && errors.abs() < error).count() > is_felt.count())
          return law;
      }
    return {};
  }

  // Returns the law of any other power, as of exp(3 v), if two members or more follow it and none does not.
  std::optional<scale_law> unusual_law_of(const response& seen) const {
    std::vector<double> powers;
    for (int index = owner_.first; index < owner_.first + owner_.size; ++index)
      if (seen.is_felt[index])
        powers.push_back(seen.powers[index]);
    auto agrees = [&](double power) { return std::abs(power - powers[0]) < exact_error; };
    if (powers.size() < 2 || !std::all_of(powers.begin(), powers.end(), agrees) || std::abs(powers[0]) < least_power)
      return {};
    return scale_law{scale_, false, middle_[scale_], powers[0]};
  }

  // Whether the curvature follows the law too. A gradient alone may do so by a term that only shifts the location.
  bool curves_by(const scale_law& law, const response& seen) const {
    VectorXd moved = middle_;
    for (int index = owner_.first; owner_.holds(index); ++index)
      if (seen.is_felt[index]) {
        moved[index] += sds_[index];
        index += colours + 1;  // Too far apart to share a band, and in every row of a matrix.
      }
    double changes[3] = {};
    for (int side = 0; side < 3; ++side) {
      const double place = seen.place + side - 1;
      changes[side] = (gradient(moved, place) - gradient(middle_, place)).dot(moved - middle_);
    }
    const double power = std::log((changes[2] - changes[1]) / (changes[1] - changes[0]));
    return std::abs(power - power_at(law, seen.place)) < near_error;
  }

  std::optional<proposal> prior_of(const variable& owner, const response& near) {
    owner_ = owner;
    if (auto law = law_of(near, exact_error, true)) {
      if (std::abs(law->prior_power) == 2)
        return measure(*law, near.place, true);
      if (auto prior = law->prior_power == -1 && !law->is_bounded ? measure_kink() : std::nullopt)
        return prior;
      if (auto prior = curves_by(*law, near) ? measure(*law, near.place, true) : std::nullopt)
        return prior;
    }
    if (auto law = unusual_law_of(near); law && std::abs(std::abs(law->prior_power) - 1) > exact_error)
      return curves_by(*law, near) ? measure(*law, near.place, true) : std::nullopt;
    auto rough = owner.size >= fewest_to_go_far ? law_of(near, near_error, false) : std::nullopt;
    if (!rough)
      return {};
    const double wider = rough->prior_power < 0 ? 1 : -1;
    for (double shift : {wider * far_wider, -wider * far_narrower}) {
      if (wider < 0 && shift > 0)  // There, the likelihood of a non-centred block would pass for a prior.
        break;
      const response far = respond(shift);
      if (auto law = law_of(far, far_error, false); law && law->prior_power * wider < 0 && curves_by(*law, far))
        if (auto prior = measure(*law, far.place, false))
          return prior;
    }
    return {};
  }

  // The prior's gradient for the variable, as it would be with the scale at its centre.
  VectorXd prior_gradient(const VectorXd& at) const {
    VectorXd change = gradient(at, place_ + 1) - gradient(at, place_);
    return change.segment(owner_.first, owner_.size) / (law_.at(place_ + 1).prior - law_.at(place_).prior);
  }

  // Measures the prior's precision matrix as a band, and factors it from the end. Returns false if it is no band, or
  // has no member. The first element of a random walk is left with no precision, and so is not one.
  bool factor_band(const VectorXd& at, const VectorXd& base, double least_coefficient) {
    const int size = owner_.size;
    const double step = nudge * sds_.segment(owner_.first, size).mean();
    MatrixXd seen(size, std::min(colours, size));
    for (int colour = 0; colour < seen.cols(); ++colour) {
      VectorXd moved = at;
      for (int j = colour; j < size; j += colours)
        moved[owner_.first + j] += step;
      seen.col(colour) = (base - prior_gradient(moved)) / step;
    }
    if (owner_.holds(scale_))
      seen.row(scale_ - owner_.first).setZero();
    band_.setZero(size, reach + 1);
    double asymmetry = 0;
    for (int j = 0; j < size; ++j)
      for (int lag = 0; lag <= std::min(reach, j); ++lag) {
        band_(j, lag) = seen(j, (j - lag) % colours);
        asymmetry += std::abs(band_(j, lag) - seen(j - lag, j % colours));
      }
    if (!(asymmetry < far_error * band_.col(0).sum()))
      return false;
    for (int j = size - 1; j >= 0; --j) {
      const double precision = band_(j, 0), sd = sds_[owner_.first + j];
      if (!(precision > far_error * seen(j, j % colours) && precision * sd * sd > negligible)) {
        band_.row(j).setZero();
        continue;
      }
      for (int lag = 1; lag <= std::min(reach, j); ++lag) {
        if (std::abs(band_(j, lag)) < least_coefficient * precision)
          band_(j, lag) = 0;
        for (int other = lag; other <= reach; ++other)
          band_(j - lag, other - lag) -= band_(j, lag) * band_(j, other) / precision;
      }
      band_.row(j).tail(reach) /= -precision;
    }
    return band_.col(0).any();
  }

  // Turns the prior's gradient into how far each member's location lies above the member.
  VectorXd gaps(VectorXd slopes) const {
    for (int j = owner_.size - 1; j >= 0; --j) {
      for (int lag = 1; lag <= std::min(reach, j); ++lag)
        slopes[j - lag] += band_(j, lag) * slopes[j];
      slopes[j] = band_(j, 0) > 0 ? slopes[j] / band_(j, 0) : 0;
    }
    return slopes;
  }

  // The members are first moved to their locations. There, a parameter of the prior's shape has no say in its gradient.
  std::optional<proposal> measure(const scale_law& law, double place, bool is_exact) {
    law_ = law, place_ = place;
    const double least = is_exact ? negligible : far_error;
    VectorXd at = middle_, base = prior_gradient(at);
    for (int round = 0; round < most_projections; ++round) {
      if (!factor_band(at, base, least))
        return {};
      VectorXd moves = gaps(base);
      for (int j = 0; j < owner_.size; ++j)
        for (int lag = 1; lag <= std::min(reach, j); ++lag)
          moves[j] += band_(j, lag) * moves[j - lag];
      at.segment(owner_.first, owner_.size) += moves;
      base = prior_gradient(at);
      if (gaps(base).norm() < nudge * sds_.segment(owner_.first, owner_.size).norm())
        break;
    }

    std::vector<member> members(owner_.size);
    for (const variable& other : variables_)
      if (other.first != owner_.first && !add_parents(other, at, base, least, members))
        return {};
    proposal found{{law}, owner_, !is_exact};
    const VectorXd left = gaps(base);
    for (int j = 0; j < owner_.size; ++j) {
      if (band_(j, 0) == 0)
        continue;
      member& one = found.members.emplace_back(std::move(members[j]));
      one.index = owner_.first + j, one.share = band_(j, 0) * (is_exact ? 1 : far_precision);
      for (int lag = 1; lag <= std::min(reach, j); ++lag)
        if (band_(j, lag) != 0)
          one.terms.push_back({one.index - lag, band_(j, lag), 0});
      one.location = at[one.index] + left[j];
      for (const term& link : one.terms)
        one.location -= link.prior * at[link.parent];
    }
    return left.allFinite() ? std::optional(std::move(found)) : std::nullopt;
  }

  // A double exponential prior has no curvature. Its gradient is one over the scale, towards the location, which is
  // taken to be 0 or a single parent.
  std::optional<proposal> measure_kink() {
    law_ = {scale_, false, middle_[scale_], -1}, place_ = law_.centre;
    VectorXd at = middle_;
    at.segment(owner_.first, owner_.size).array() += at.segment(owner_.first, owner_.size).cwiseAbs().maxCoeff();
    const ArrayXd before = gradient(at, place_), after = gradient(at, place_ + 1);  // With most members to one side.
    std::vector<term> terms;
    for (int index = 0; index < at.size(); ++index)
      if (std::abs(after[index] - before[index]) > rounding * std::abs(before[index]) && !owner_.holds(index)
          && index != scale_)
        terms.push_back({index, 1});
    if (terms.size() > 1 || owner_.size < 2 || owner_.holds(scale_))
      return {};
    const double step = nudge * sds_.segment(owner_.first, owner_.size).mean();
    const ArrayXd distances = ArrayXd::LinSpaced(owner_.size, step, 2 * step);
    const ArrayXd sides = ArrayXd::NullaryExpr(owner_.size, [](Eigen::Index j) { return j % 2 * 2.0 - 1; });
    at.segment(owner_.first, owner_.size) = (terms.empty() ? 0 : at[terms[0].parent]) + sides * distances;
    const ArrayXd rates = -sides * prior_gradient(at).array();
    if (!(rates.minCoeff() > (1 - negligible) * rates.maxCoeff() && rates.minCoeff() > 0))
      return {};
    proposal found{{{scale_, false, law_.centre, -2}}, owner_};
    for (int j = 0; j < owner_.size; ++j)
      found.members.push_back({owner_.first + j, far_precision * rates[j] * rates[j], 0, 0, terms});
    return found;
  }

  // Adds the terms of the locations that are in another variable. Only what responds to the scale can be a parent.
  bool add_parents(const variable& other, const VectorXd& at, const VectorXd& base, double least,
                   std::vector<member>& members) const {
    auto slopes = [&](int first, const VectorXd& direction) -> VectorXd {
      const double step = nudge * sds_.segment(first, direction.size()).mean();
      VectorXd moved = at;
      moved.segment(first, direction.size()) += step * direction;
      return gaps(prior_gradient(moved) - base) / step;
    };
    auto matters = [&](int j, double slope, double sd) {
      return std::abs(slope) * sd > least * sds_[owner_.first + j];
    };
    const int count = responds_.segment(other.first, other.size).count();
    if (count > few_parents) {
      // If a member has one parent here, as in nested groups, nudging each by its own number tells which.
      const VectorXd all = slopes(other.first, VectorXd::Ones(other.size));
      const VectorXd numbered = slopes(other.first, VectorXd::LinSpaced(other.size, 0, other.size - 1) / other.size);
      const double sd = sds_.segment(other.first, other.size).mean();
      std::vector<std::pair<int, term>> found;
      bool has_one_each = true;
      for (int j = 0; j < owner_.size && has_one_each; ++j)
        if (matters(j, all[j], sd)) {
          const double place = numbered[j] / all[j] * other.size, whole = std::round(place);
          has_one_each = std::abs(place - whole) < far_error && whole >= 0 && whole < other.size;
          found.push_back({j, {other.first + (has_one_each ? int(whole) : 0), all[j], 0}});
        }
      if (has_one_each) {
        for (const auto& [j, link] : found)
          members[j].terms.push_back(link);
        return true;
      }
    }
    if (count > most_parents)
      return false;
    for (int parent = other.first; parent < other.first + other.size; ++parent)
      if (responds_[parent]) {
        const VectorXd own = slopes(parent, VectorXd::Ones(1));
        for (int j = 0; j < owner_.size; ++j)
          if (matters(j, own[j], sds_[parent]))
            members[j].terms.push_back({parent, own[j], 0});
      }
    return true;
  }
};

}  // namespace stanserve
