// The linear predictor behind likelihoods.hpp. It is compiled once, with the driver.
//
// A few rows at a time go from their predictors to their share of the gradient, so the design is read from memory once.
#pragma once
#include "family_sums.hpp"

namespace stanserve::quick {
namespace {

// The intercepts and the sparse design are taken a stretch of rows at a time.
constexpr Eigen::Index stretch_rows = 16 * block_rows;
constexpr int most_sets = 4;

bool is_within(const int* values, Eigen::Index count, int least, int most) {
  unsigned furthest = 0;
  for (Eigen::Index i = 0; i < count; ++i)
    furthest = std::max(furthest, unsigned(values[i]) - least);
  return furthest <= unsigned(most) - least;
}

// A stretch of the sparse design.
class sparse_rows {
 public:
  bool is_sound;

  sparse_rows(const regression& model, Eigen::Index first, Eigen::Index count)
      : starts_(model.z_starts->data() + first), count_(count) {
    if (!(is_sound = is_within(starts_, count + 1, 1, model.z.size + 1)))
      return;
    int narrowest = INT_MAX, widest = 0;
    for (Eigen::Index i = 0; i < count; ++i) {
      const int width = starts_[i + 1] - starts_[i];
      narrowest = std::min(narrowest, width), widest = std::max(widest, width);
    }
    common_width_ = narrowest == widest ? widest : 0;
    values_ = model.z.numbers + starts_[0] - 1, columns_ = model.z_columns->data() + starts_[0] - 1;
    is_sound = narrowest >= 0 && is_within(columns_, starts_[count] - starts_[0], 1, model.effects.size);
  }

  void add_product(const double* effects, double* __restrict eta) const {
    for_each_row([=, *this](Eigen::Index i, Eigen::Index first, auto width) {
      double sum = eta[i];
#pragma clang loop vectorize(disable)  // A row has only a few cells.
      for (Eigen::Index cell = 0; cell < width; ++cell)
        sum += values_[first + cell] * effects[columns_[first + cell] - Eigen::Index(1)];
      eta[i] = sum;
    });
  }

  // Rows take turns among sets of sums that are `spacing` apart, so that a group's rows need not wait for each other.
  void pass_back(const double* slopes, double* __restrict sums, Eigen::Index spacing) const {
    for_each_row([=, *this](Eigen::Index i, Eigen::Index first, auto width) {
      const double slope = slopes[i];
      double* const own = sums + (i & (most_sets - 1)) * spacing;
#pragma clang loop vectorize(disable)
      for (Eigen::Index cell = 0; cell < width; ++cell)
        own[columns_[first + cell] - Eigen::Index(1)] += values_[first + cell] * slope;
    });
  }

 private:
  const int *starts_, *columns_;
  const double* values_;
  Eigen::Index count_;
  int common_width_;

  // Rows mostly have the same few cells, and then need no inner loop.
  template <int width = 4, typename Action>
  void for_each_row(Action action) const {
    if constexpr (width == 0) {
      for (Eigen::Index i = 0; i < count_; ++i)
        action(i, starts_[i] - starts_[0], starts_[i + 1] - starts_[i]);
    } else if (common_width_ != width) {
      for_each_row<width - 1>(action);
    } else {
#pragma clang loop vectorize(disable)
      for (Eigen::Index i = 0; i < count_; ++i)
        action(i, i * width, std::integral_constant<int, width>());
    }
  }
};

bool has_sound_sparse_sizes(const regression& model, Eigen::Index rows) {
  return Eigen::Index(model.z_starts->size()) == rows + 1 && Eigen::Index(model.z_columns->size()) == model.z.size &&
         model.z.size > 0 && model.effects.size > 0 && model.z_starts->front() == 1 &&
         model.z_starts->back() == model.z.size + 1;
}

Eigen::VectorXd values_of(const operand& given) {
  return Eigen::VectorXd::NullaryExpr(given.size, [&](Eigen::Index i) { return given[i]; });
}

// The dense design, with its coefficients and the gradient in them.
struct dense_rows {
  const double* x;
  Eigen::Index rows;
  Eigen::VectorXd coefficients;
  double* of_coefficients;

  // Adds a block to the sums. `values` has the rest of each row's predictor, and is given each row's slope.
  template <typename Block>
  void add(Eigen::Index first, Eigen::Index count, double* values, family_sums& sums) const {
    Block eta = Block::Map(values, count), slope = eta;
    for (Eigen::Index k = 0; k < coefficients.size(); ++k) {
      eta += Block::Map(x + k * rows + first, count) * coefficients[k];
      prefetch(x + k * rows + first + rows_ahead);
    }
    sums.is_valid &= std::isfinite(eta.sum());
    sums.add(first, eta, slope);
    for (Eigen::Index k = 0; k < coefficients.size(); ++k)
      of_coefficients[k] += (Block::Map(x + k * rows + first, count) * slope).sum();
    Block::Map(values, count) = slope;
  }
};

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
  family_sums sums(model, rows);
  if (rows == 0 || !sums.is_valid || (model.z_starts && !has_sound_sparse_sizes(model, rows)))
    return std::nullopt;
  tape_entry entry{&model.slopes, &model.intercepts, &model.effects, &model.scale};
  const dense_rows x{model.x.numbers, rows, values_of(model.slopes), entry.slopes_of(model.slopes)};
  double *of_intercepts = entry.slopes_of(model.intercepts), *of_effects = entry.slopes_of(model.effects);
  double* of_scale = entry.slopes_of(model.scale);
  const Eigen::VectorXd effects = values_of(model.effects);
  const bool is_shared = model.intercepts.size == 1;
  const int sets = rows > 2 * most_sets * effects.size() ? most_sets : 1;
  Eigen::MatrixXd effect_sums = Eigen::MatrixXd::Zero(effects.size(), sets);

  Eigen::Array<double, Eigen::Dynamic, 1, 0, stretch_rows> values;  // Each row's predictor, and then its slope.
  for (Eigen::Index first = 0; first < rows; first += stretch_rows) {
    const Eigen::Index count = std::min(stretch_rows, rows - first), whole = count - count % block_rows;
    const auto z = model.z_starts ? std::optional(sparse_rows(model, first, count)) : std::nullopt;
    if (z && !z->is_sound)
      return std::nullopt;
    if (is_shared)
      values.setConstant(count, model.intercepts[0]);
    else if (model.intercepts.variables)
      values = values.NullaryExpr(count, [&](Eigen::Index i) { return model.intercepts.variables[first + i].val(); });
    else
      values = Eigen::ArrayXd::Map(model.intercepts.numbers + first, count);
    if (z)
      z->add_product(effects.data(), values.data());

    for (Eigen::Index row = 0; row < whole; row += block_rows) {
      if (!is_shared && model.intercepts.numbers)
        prefetch(model.intercepts.numbers + first + row + stretch_rows);
      x.add<block<block_rows>>(first + row, block_rows, &values[row], sums);
    }
    if (whole < count)
      x.add<block<Eigen::Dynamic>>(first + whole, count - whole, &values[whole], sums);
    if (!sums.is_valid)
      return std::nullopt;

    if (of_intercepts && is_shared)
      *of_intercepts += values.sum();
    else if (of_intercepts)
      Eigen::ArrayXd::Map(of_intercepts + first, count) = values;
    if (z && of_effects)
      z->pass_back(values.data(), effect_sums.data(), sets > 1 ? effects.size() : 0);
  }
  if (of_effects)
    Eigen::VectorXd::Map(of_effects, effects.size()) = effect_sums.rowwise().sum();
  if (of_scale)
    *of_scale = sums.scale_slope;
  return std::isfinite(sums.total()) ? std::optional(entry.result(sums.total())) : std::nullopt;
}

}  // namespace stanserve::quick
