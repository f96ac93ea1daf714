// Fits what the data says about one member, whose prior is known.
//
// The member's gradient, less its prior's, is linear in the data's precision and in the coefficients of its pull, so
// least squares gives them. Whatever is left out is averaged over, as it should be for what is drawn after the member.
#pragma once
#include "proposal.hpp"

namespace stanserve {

class data_term_fit {
 public:
  // Fits to as many of the first draws as there are weights.
  data_term_fit(const MatrixXd& positions, const std::vector<weights>& by)
      : positions_(positions), count_(by.size()), prior_(count_), data_(count_), pull_(count_), tie_(count_) {
    for (int i = 0; i < count_; ++i)
      prior_[i] = by[i].prior, data_[i] = by[i].data, pull_[i] = by[i].pull, tie_[i] = by[i].tie;
  }

  // Completes a proposal's member, with those of the candidates in its pull that clearly belong there.
  void complete(member& one, const Eigen::Ref<const VectorXd>& gradients, const std::vector<int>& candidates) {
    const double precision = one.share;
    const auto slopes = gradients.head(count_).array();
    work_.resize(count_, std::max<Eigen::Index>(work_.cols(), first_candidate + candidates.size()));
    auto rest = work_.col(0).array();
    rest = column(one.index) - one.location - one.tie * tie_;
    for (const term& each : one.terms)
      rest -= (each.prior + each.tie * tie_) * column(each.parent);
    rest = slopes + precision * prior_ * rest;
    // Each draw counts by the member's conditional sd there, as far as that can be guessed.
    const double guess = std::max(0.0, slopes.square().mean() - precision * prior_.mean()) / data_.mean();
    importance_ = (precision * prior_ + guess * data_).rsqrt();
    rest *= importance_;
    work_.col(constant) = importance_ * pull_;
    work_.col(own) = -importance_ * data_ * column(one.index);
    for (size_t i = 0; i < candidates.size(); ++i)
      work_.col(first_candidate + i) = importance_ * pull_ * column(candidates[i]);
    select(first_candidate + candidates.size());

    // A precision that the draws cannot tell from 0 would let the mean run off where the prior is wide.
    const double error = work_.col(0).norm() / work_.col(own).norm() / std::sqrt(count_);
    const VectorXd coefficients = solve(least_errors * error);
    const double total = precision + coefficients[1];
    one.share = precision / total, one.pull = coefficients[0] / total;
    for (size_t step = 2; step < chosen_.size(); ++step)
      one.term_of(candidates[chosen_[step] - first_candidate]).data = coefficients[step] / total;
  }

 private:
  static constexpr int constant = 1, own = 2, first_candidate = 3;  // Columns of `work_`, after the response.
  static constexpr int most_steps = 6;          // Each parent makes every step of the sampler dearer.
  static constexpr double least_evidence = 12;  // A squared t statistic. It is high, since draws are not independent.
  static constexpr double least_errors = 0.5;
  static constexpr double rounding = 1e-12;  // As a share of a sum of squares.
  const MatrixXd& positions_;
  const int count_;
  ArrayXd prior_, data_, pull_, tie_, importance_;
  MatrixXd work_;
  MatrixXd shares_;  // For each step of Gram-Schmidt, how much of its column was taken from each other one.
  std::vector<int> chosen_;

  Eigen::Map<const ArrayXd> column(int index) const { return {positions_.col(index).data(), count_}; }

  // Forward selection, after the constant and the member itself.
  void select(int columns) {
    chosen_.clear();
    shares_.setZero(most_steps, columns);
    const VectorXd floors = rounding * work_.leftCols(columns).colwise().squaredNorm();
    auto is_chosen = [&](int place) { return std::count(chosen_.begin(), chosen_.end(), place) > 0; };
    for (int next = constant; next > 0;) {
      const int step = chosen_.size();
      const double size = work_.col(next).squaredNorm();
      chosen_.push_back(next);
      for (int other = 0; other < columns; ++other)
        if (!is_chosen(other)) {
          shares_(step, other) = work_.col(other).dot(work_.col(next)) / size;
          work_.col(other) -= shares_(step, other) * work_.col(next);
        }
      next = step == 0 ? own : 0;
      const double left = work_.col(0).squaredNorm();
      if (step == 0 || step + 1 == most_steps || left < floors[0])
        continue;
      double most = left * least_evidence / (least_evidence + count_ - step - 2);
      for (int other = first_candidate; other < columns; ++other) {
        const double own_size = work_.col(other).squaredNorm(), product = work_.col(other).dot(work_.col(0));
        if (!is_chosen(other) && own_size > floors[other] && product * product > most * own_size)
          most = product * product / own_size, next = other;
      }
    }
  }

  // Returns the coefficients in the order that they were chosen. The second is the data's precision.
  VectorXd solve(double least_precision) const {
    VectorXd found = shares_.col(0).head(chosen_.size());
    for (int step = chosen_.size() - 1; step >= 0; --step) {
      for (size_t later = step + 1; later < chosen_.size(); ++later)
        found[step] -= shares_(step, chosen_[later]) * found[later];
      if (step == 1)
        found[step] = std::max(found[step], least_precision);
    }
    return found;
  }
};

}  // namespace stanserve
