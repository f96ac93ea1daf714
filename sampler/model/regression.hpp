// The sums behind likelihoods.hpp. They are compiled once, with the driver.
//
// A few hundred rows at a time go from their predictors to their share of the gradient, so the design is read from
// memory once, and exponentials and logarithms are taken in vector form.
#pragma once

namespace stanserve::quick {
namespace {

using Eigen::VectorXd;
constexpr Eigen::Index block_rows = 512;
using block = Eigen::Array<double, Eigen::Dynamic, 1, 0, block_rows>;
using whole_numbers = Eigen::Map<const Eigen::ArrayXi>;

// Eigen has no vector form of log1p. The second term gives back the digits that 1 + x lost.
block log_one_plus(const block& x) {
  const block sum = 1 + x;
  return sum.log() - ((sum - 1) - x) / sum;
}

// Gives the slope in the log odds of `y` successes and `against` failures. Returns the odds or their inverse, if less.
block logistic_slope(const block& y, const block& against, const block& odds, block& slope) {
  const block small = (-odds.abs()).exp();
  for (Eigen::Index i = 0; i < odds.size(); ++i) {
    const double less = small[i], is_low = odds[i] < 0, is_high = 1 - is_low;  // A branch would be guessed wrong.
    slope[i] = (y[i] * (is_low + is_high * less) - against[i] * (is_high + is_low * less)) / (1 + less);
  }
  return small;
}

class family_sums {
 public:
  double total = 0, scale_slope = 0;
  bool is_valid = true;

  explicit family_sums(const regression& model) : model_(model), scale_(model.scale.size ? model.scale[0] : 1) {
    is_valid = scale_ > 0 && std::isfinite(scale_);
  }

  // Adds some rows, and gives the slope of each one's log density.
  void add(Eigen::Index first, const block& eta, block& slope) {
    if (model_.kind == family::normal)
      return add_normal(Eigen::ArrayXd::Map(model_.y.numbers + first, eta.size()), eta, slope);
    const whole_numbers counts(model_.counts->data() + first, eta.size());
    if (!(is_valid &= counts.minCoeff() >= 0))
      return;
    const block y = counts.cast<double>();
    if (model_.kind == family::logit)
      return add_binomial(first, y, eta, slope);
    if (model_.kind == family::poisson) {
      const block mean = eta.exp();
      slope = y - mean, total += (y * eta - mean).sum();
    } else {
      add_negative_binomial(counts, y, eta, slope);
    }
    for (Eigen::Index i = 0; i < y.size() && !model_.drops_constants; ++i)
      total -= counts[i] > 1 ? stan::math::lgamma(y[i] + 1) : 0;
  }

 private:
  const regression& model_;
  const double scale_;
  // For each small count that has been met: lgamma(count + shape) - lgamma(shape), and its slope in the shape.
  std::vector<std::pair<double, double>> rising_{{0, 0}};

  void add_normal(const block& y, const block& eta, block& slope) {
    const block standard = (y - eta) * (1 / scale_);
    const double squares = standard.square().sum();
    slope = standard * (1 / scale_);
    total -= squares / 2 + (model_.drops_constants ? 0 : y.size() * stan::math::HALF_LOG_TWO_PI);
    total -= model_.drops_constants && !model_.scale.variables ? 0 : y.size() * std::log(scale_);
    scale_slope += (squares - y.size()) / scale_;
  }

  void add_binomial(Eigen::Index first, const block& y, const block& eta, block& slope) {
    block against = 1 - y;
    if (model_.trials)
      against = whole_numbers(model_.trials->data() + first, y.size()).cast<double>() - y;
    if (!(is_valid &= against.minCoeff() >= 0))
      return;
    const block small = logistic_slope(y, against, eta, slope);
    total += (y * eta.min(0.0) - against * eta.max(0.0)).sum();
    // With one trial each, one logarithm serves all the rows. No product of a block's factors can overflow.
    total -= model_.trials ? ((y + against) * log_one_plus(small)).sum() : std::log((1 + small).prod());
    for (Eigen::Index i = 0; i < y.size() && model_.trials && !model_.drops_constants; ++i)
      total += stan::math::binomial_coefficient_log(y[i] + against[i], y[i]);
  }

  // It is a binomial with `shape` failures, whose log odds are eta - log(shape).
  void add_negative_binomial(const whole_numbers& counts, const block& y, const block& eta, block& slope) {
    constexpr int most_remembered = 1024;
    const block odds = eta - std::log(scale_);
    const block rest = log_one_plus(logistic_slope(y, block::Constant(y.size(), scale_), odds, slope));
    const double log_against = -(odds.max(0.0) + rest).sum();
    total += (y * (odds.min(0.0) - rest)).sum() + scale_ * log_against;
    scale_slope += log_against - slope.sum() / scale_;
    for (int count : counts) {
      while (count < most_remembered && int(rising_.size()) <= count) {
        const double factor = scale_ + (rising_.size() - 1);
        rising_.push_back({rising_.back().first + std::log(factor), rising_.back().second + 1 / factor});
      }
      if (count < most_remembered) {
        total += rising_[count].first, scale_slope += rising_[count].second;
      } else {
        total -= stan::math::lbeta(scale_, count) - stan::math::lgamma(count);
        scale_slope += stan::math::digamma(scale_ + count) - stan::math::digamma(scale_);
      }
    }
  }
};

bool has_sound_rows(const regression& model, Eigen::Index rows) {
  if (model.trials && Eigen::Index(model.trials->size()) != rows)
    return false;
  if (!model.z_starts)
    return true;
  const whole_numbers starts(model.z_starts->data(), model.z_starts->size());
  const whole_numbers columns(model.z_columns->data(), model.z_columns->size());
  return starts.size() == rows + 1 && columns.size() == model.z.size && model.z.size > 0 && starts[0] == 1 &&
         starts[rows] == model.z.size + 1 && (starts.tail(rows) - starts.head(rows)).minCoeff() >= 0 &&
         columns.minCoeff() >= 1 && columns.maxCoeff() <= model.effects.size;
}

Eigen::VectorXd values_of(const operand& given) {
  return Eigen::VectorXd::NullaryExpr(given.size, [&](Eigen::Index i) { return given[i]; });
}

// The result's place on the tape: the variables that it depends on, and its slope in each.
class tape_entry {
 public:
  explicit tape_entry(std::initializer_list<const operand*> operands) {
    for (const operand* each : operands)
      size_ += each->variables ? each->size : 0;
    auto& arena = stan::math::ChainableStack::instance_->memalloc_;
    variables_ = arena.alloc_array<stan::math::vari*>(size_), slopes_ = arena.alloc_array<double>(size_);
  }

  // Returns where an operand's slopes go, or null if it holds only numbers.
  double* slopes_of(const operand& given) {
    if (!given.variables)
      return nullptr;
    for (Eigen::Index i = 0; i < given.size; ++i, ++used_)
      variables_[used_] = given.variables[i].vi_, slopes_[used_] = 0;
    return slopes_ + used_ - given.size;
  }

  var result(double value) { return new stan::math::precomputed_gradients_vari(value, size_, variables_, slopes_); }

 private:
  size_t size_ = 0, used_ = 0;
  stan::math::vari** variables_;
  double* slopes_;
};

}  // namespace

std::optional<var> log_likelihood(const regression& model) {
  const Eigen::Index rows = model.counts ? model.counts->size() : model.y.size;
  family_sums sums(model);
  if (rows == 0 || !sums.is_valid || !has_sound_rows(model, rows))
    return std::nullopt;
  tape_entry entry{&model.slopes, &model.intercepts, &model.effects, &model.scale};
  double *of_slopes = entry.slopes_of(model.slopes), *of_intercepts = entry.slopes_of(model.intercepts);
  double *of_effects = entry.slopes_of(model.effects), *of_scale = entry.slopes_of(model.scale);
  const Eigen::VectorXd slopes = values_of(model.slopes), effects = values_of(model.effects);
  const Eigen::Map<const Eigen::MatrixXd> x(model.x.numbers, rows, slopes.size());
  const double* z = model.z.numbers;
  const int* columns = model.z_starts ? model.z_columns->data() : nullptr;
  const bool is_shared = model.intercepts.size == 1;

  block eta, slope;
  for (Eigen::Index first = 0; first < rows; first += block_rows) {
    const Eigen::Index count = std::min(block_rows, rows - first);
    const int* starts = columns ? model.z_starts->data() + first : nullptr;
    if (is_shared || model.intercepts.variables)
      eta = block::NullaryExpr(count, [&](Eigen::Index i) { return model.intercepts[is_shared ? 0 : first + i]; });
    else
      eta = Eigen::ArrayXd::Map(model.intercepts.numbers + first, count);
    eta.matrix().noalias() += x.middleRows(first, count) * slopes;
    for (Eigen::Index i = 0; starts && i < count; ++i) {
      double sum = 0;
#pragma clang loop vectorize(disable) unroll(disable)  // A row has only a few cells.
      for (int cell = starts[i] - 1; cell < starts[i + 1] - 1; ++cell)
        sum += z[cell] * effects[columns[cell] - 1];
      eta[i] += sum;
    }
    slope.resize(count);
    sums.add(first, eta, slope);
    if (!sums.is_valid || !std::isfinite(sums.total + eta.sum()))
      return std::nullopt;

    if (of_slopes)
      VectorXd::Map(of_slopes, slopes.size()).noalias() += x.middleRows(first, count).transpose() * slope.matrix();
    if (of_intercepts && is_shared)
      *of_intercepts += slope.sum();
    else if (of_intercepts)
      Eigen::ArrayXd::Map(of_intercepts + first, count) = slope;
    for (Eigen::Index i = 0; starts && of_effects && i < count; ++i)
#pragma clang loop vectorize(disable) unroll(disable)
      for (int cell = starts[i] - 1; cell < starts[i + 1] - 1; ++cell)
        of_effects[columns[cell] - 1] += z[cell] * slope[i];
  }
  if (of_scale)
    *of_scale = sums.scale_slope;
  return entry.result(sums.total);
}

}  // namespace stanserve::quick
