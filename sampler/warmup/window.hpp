// The recent draws of warmup, from which the metric is fitted.
#pragma once
#include <deque>

#include "io/settings.hpp"
#include "metric/fit.hpp"
#include "wide.hpp"

namespace stanserve {

class window {
 public:
  explicit window(Eigen::Index size) : size_(size) {}

  void add(int64_t iteration, const point& draw) {
    VectorXd& entry = entries_.emplace_back(notes + 2 * size_);
    entry << iteration, draw.log_density, draw.position, draw.gradient;
    if (entries_.size() > capacity_)
      entries_.pop_front();
  }

  void forget_before(int64_t iteration) {
    while (!entries_.empty() && entries_.front()[0] < iteration)
      entries_.pop_front();
  }

  // Forgets the draws from before the chain had climbed to where it now is, as long as a few remain.
  void forget_climb() {
    if (entries_.size() <= fewest)
      return;
    VectorXd latest = rows(1, 1).rightCols(std::max(entries_.size() / 4, fewest / 2)).transpose();
    double lowest = latest.mean() - climb_spreads * (2 + std::sqrt(size_));
    while (entries_.size() > fewest && entries_.front()[1] < lowest)
      entries_.pop_front();
  }

  draws contents() const { return {rows(notes, size_), rows(notes + size_, size_)}; }

  Eigen::Index count() const { return entries_.size(); }

  // Replaces each draw by what a function makes of it.
  template <typename Change>
  void rewrite(Change change) {
    for (VectorXd& entry : entries_) {
      point draw = change(point{entry.segment(notes, size_), entry.tail(size_), entry[1]});
      entry.tail(1 + 2 * size_) << draw.log_density, draw.position, draw.gradient;
    }
  }

  // Fills in what the draws alone show.
  window_report report() const {
    VectorXd log_densities = rows(1, 1).transpose();
    Eigen::Index count = log_densities.size(), half = count / 2;
    VectorXd later = log_densities.tail(count - half);
    window_report found{later.mean(), later.mean() - log_densities.head(half).mean()};
    found.spread = (later.array() - later.mean()).matrix().norm() / std::sqrt(later.size());
    found.draws = count;

    // As if each coordinate were an autoregression of order 1.
    MatrixXd positions = rows(notes, size_);
    rank_if_wide(positions);
    positions.colwise() -= VectorXd(positions.rowwise().mean());
    VectorXd jumps = (positions.rightCols(count - 1) - positions.leftCols(count - 1)).rowwise().squaredNorm();
    VectorXd variances = positions.rowwise().squaredNorm();
    double correlation = 1 - (variances.array() > 0).select(jumps.array() / variances.array(), 0).minCoeff() / 2;
    // Among many coordinates, the slowest is partly the unluckiest.
    double luck = std::max(0.0, std::sqrt(2 * std::log(size_)) - usual_luck) / std::sqrt(count);
    correlation = std::max(correlation - luck * (1 - correlation * correlation), -0.5);
    found.ess = count * (1 - correlation) / (1 + correlation);
    return found;
  }

  void fields(checkpoint& state) {
    MatrixXd all = rows(0, notes + 2 * size_);
    state.columns("window", all);
    if (state.is_loading)
      for (const auto& entry : all.colwise())
        entries_.emplace_back(entry);
  }

 private:
  static constexpr int notes = 2;  // An entry starts with its iteration and its log density.
  static constexpr size_t fewest = 12;        // Enough for a diagonal metric, and a report on each half.
  static constexpr double climb_spreads = 5;  // Within the posterior, the log density spreads by about sqrt(size).
  static constexpr double usual_luck = 2.3;   // In standard errors: that of the worst of 14 coordinates.
  const Eigen::Index size_;
  // A million positions and as many gradients take 16 MB. A metric needs 100 draws, and gains little beyond 1,000.
  const size_t capacity_ = std::clamp<Eigen::Index>(1'000'000 / std::max<Eigen::Index>(size_, 1), 100, 1000);
  std::deque<VectorXd> entries_;

  MatrixXd rows(Eigen::Index first, Eigen::Index count) const {
    MatrixXd found(count, entries_.size());
    for (size_t i = 0; i < entries_.size(); ++i)
      found.col(i) = entries_[i].segment(first, count);
    return found;
  }
};

}  // namespace stanserve
