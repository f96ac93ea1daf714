// The log densities behind likelihoods.hpp, summed over a block of rows at a time, in vector form.
#pragma once

namespace stanserve::quick {

// Blocks this small keep the processor working on one while the next is read from memory. The last may be shorter.
constexpr int block_rows = 32;
template <int rows, typename Number = double>
using block = Eigen::Array<Number, rows, 1, 0, block_rows>;

// Asks for a block of a column before it is needed. The processor follows only a few columns by itself.
constexpr int rows_ahead = 4 * block_rows;
template <typename Number>
void prefetch(const Number* first) {
  for (int row = 0; row < block_rows; row += 64 / sizeof(Number))
    __builtin_prefetch(first + row);
}

// Eigen has no vector form of log1p. The second term gives back the digits that 1 + x lost.
template <typename Block>
Block log_one_plus(const Block& x) {
  const Block sum = 1 + x;
  return sum.log() - ((sum - 1) - x) / sum;
}

// A logistic density of `y` successes and `against` failures.
template <typename Block>
struct logistic {
  static constexpr double least_log_odds = -690;  // Smaller numbers are slow to work with, and count for nothing.
  Block small;   // The odds or their inverse, whichever is less.
  Block linear;  // The log density is this, less log(1 + small) for each trial.

  logistic(const Block& y, const Block& against, const Block& log_odds, Block& slope)
      : small((-log_odds.abs()).max(least_log_odds).exp()), linear(y) {
    for (Eigen::Index i = 0; i < y.size(); ++i) {
      // Both are read first, or the compiler would branch, and the processor would guess wrong.
      const double successes = y[i], failures = against[i], surprises = log_odds[i] < 0 ? successes : -failures;
      slope[i] = (surprises + (successes - failures - surprises) * small[i]) / (1 + small[i]);
      linear[i] = surprises * log_odds[i];
    }
  }
};

class family_sums {
 public:
  double scale_slope = 0;
  bool is_valid;

  family_sums(const regression& model, Eigen::Index rows)
      : model_(model), scale_(model.scale.size ? model.scale[0] : 1) {
    is_valid = scale_ > 0 && std::isfinite(scale_) && (!model.trials || Eigen::Index(model.trials->size()) == rows);
    if (model.kind == family::normal) {
      total_ -= model.drops_constants ? 0 : rows * stan::math::HALF_LOG_TWO_PI;
      total_ -= model.drops_constants && !model.scale.variables ? 0 : rows * log_scale_;
    }
  }

  double total() const { return total_ - std::log(divisor_); }

  // Adds some rows, and gives the slope of each one's log density.
  template <typename Block>
  __attribute__((always_inline)) void add(Eigen::Index first, const Block& eta, Block& slope) {
    if (model_.kind == family::normal)
      return add_normal<Block>(Block::Map(model_.y.numbers + first, eta.size()), eta, slope);
    const Block y = numbers<Block>(model_.counts->data() + first, eta.size());
    const bool is_bernoulli = model_.kind == family::logit && !model_.trials;
    if (!(is_valid &= (is_bernoulli ? (y * (1 - y)).sum() : y.minCoeff()) >= 0))
      return;
    if (is_bernoulli)
      return add_bernoulli(y, eta, slope);
    if (model_.kind == family::logit)
      return add_binomial(y, numbers<Block>(model_.trials->data() + first, eta.size()), eta, slope);
    if (model_.kind == family::poisson) {
      const Block mean = eta.exp();
      slope = y - mean, total_ += (y * eta - mean).sum();
    } else {
      add_negative_binomial(y, eta, slope);
    }
    for (Eigen::Index i = 0; i < y.size() && !model_.drops_constants; ++i)
      total_ -= y[i] > 1 ? stan::math::lgamma(y[i] + 1) : 0;
  }

 private:
  const regression& model_;
  const double scale_, log_scale_ = std::log(scale_);
  double total_ = 0, divisor_ = 1;  // One logarithm of the divisor serves hundreds of rows.
  // For each small count that has been met: lgamma(count + shape) - lgamma(shape), and its slope in the shape.
  std::vector<std::pair<double, double>> rising_{{0, 0}};

  template <typename Block>
  static Block numbers(const int* counts, Eigen::Index size) {
    prefetch(counts + rows_ahead);
    return block<Block::RowsAtCompileTime, int>::Map(counts, size).template cast<double>();
  }

  template <typename Block>
  void add_normal(const Block& y, const Block& eta, Block& slope) {
    const double inverse = 1 / scale_;
    const Block standard = (y - eta) * inverse;
    const double squares = standard.square().sum();
    slope = standard * inverse;
    total_ -= squares / 2, scale_slope += (squares - y.size()) * inverse;
  }

  template <typename Block>
  void add_bernoulli(const Block& y, const Block& eta, Block& slope) {
    constexpr double largest_divisor = 1e250;  // A block multiplies it by 2^32 at most.
    const logistic<Block> rows(y, 1 - y, eta, slope);
    total_ += rows.linear.sum();
    if ((divisor_ *= (1 + rows.small).prod()) > largest_divisor)
      total_ -= std::log(std::exchange(divisor_, 1));
  }

  template <typename Block>
  void add_binomial(const Block& y, const Block& trials, const Block& eta, Block& slope) {
    if (!(is_valid &= (trials - y).minCoeff() >= 0))
      return;
    const logistic<Block> rows(y, trials - y, eta, slope);
    total_ += (rows.linear - trials * log_one_plus(rows.small)).sum();
    for (Eigen::Index i = 0; i < y.size() && !model_.drops_constants; ++i)
      total_ += stan::math::binomial_coefficient_log(trials[i], y[i]);
  }

  // It is a binomial with `shape` failures, whose log odds are eta - log(shape).
  template <typename Block>
  void add_negative_binomial(const Block& y, const Block& eta, Block& slope) {
    constexpr int most_remembered = 1024;
    const Block log_odds = eta - log_scale_;
    const logistic<Block> rows(y, Block::Constant(y.size(), scale_), log_odds, slope);
    const Block rest = log_one_plus(rows.small);
    double sum = (rows.linear - (y + scale_) * rest).sum();
    double of_scale = -(log_odds.max(0.0) + rest).sum() - slope.sum() / scale_;
    for (int count : y) {
      while (count < most_remembered && int(rising_.size()) <= count) {
        const double factor = scale_ + (rising_.size() - 1);
        rising_.push_back({rising_.back().first + std::log(factor), rising_.back().second + 1 / factor});
      }
      if (count < most_remembered) {
        sum += rising_[count].first, of_scale += rising_[count].second;
      } else {
        sum -= stan::math::lbeta(scale_, count) - stan::math::lgamma(count);
        of_scale += stan::math::digamma(scale_ + count) - stan::math::digamma(scale_);
      }
    }
    total_ += sum, scale_slope += of_scale;
  }
};

}  // namespace stanserve::quick
