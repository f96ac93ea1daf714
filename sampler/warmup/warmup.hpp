// Learns a change of variables, a metric and a step size, from draws and their gradients.
//
// The worker says at which iterations the metric is fitted again, and when warmup ends. After that, nothing adapts.
#pragma once
#include "layer/search.hpp"
#include "step_size.hpp"
#include "swings.hpp"
#include "window.hpp"

namespace stanserve {

class warmup {
 public:
  bool learns_layers = true;

  warmup(Eigen::Index size, const sampler_settings& settings) : settings_(settings), size_(size) {}

  const metric& shape() const { return shape_; }
  double step_size() const { return tuner_.step_size; }
  const swing_tuner& swings() const { return swings_; }
  const window_report* last_window() const { return report_.draws > 0 ? &report_ : nullptr; }
  int depth(int64_t iteration) const {
    return std::min<double>(settings_.max_treedepth, 2 + extra_depth(size_) + double(iteration) / per_depth);
  }

  // The system must move by this warmup's `shape`.
  void start(const hamiltonian& system, const point& first, const given_metric& given, generator& random) {
    if (!given.scales.empty())
      take_metric(given);
    else if (settings_.adapts)  // Far from its mode, a steep coordinate is most likely a narrow one.
      shape_.scales = first.gradient.cwiseAbs().cwiseMax(1).cwiseSqrt().cwiseInverse();
    if (settings_.adapts && size_ > 0)
      tuner_.search(system, first, random);
  }

  // If it is given the density, it may change its variables, and then moves the draw to the new ones.
  void learn(int64_t iteration, const transition& done, point& draw, transformed* density) {
    if (done.is_swing)
      swings_.learn(done, tuner_.step_size);
    else
      tuner_.learn(done.acceptance);
    credit_ += done.steps * (gradient_operations + operations_a_parameter * size_);
    const auto& refits = settings_.refits;
    if (!refits.empty() && iteration < refits.back())
      window_.add(iteration, draw);
    if (std::binary_search(refits.begin(), refits.end(), iteration + 1))
      refit(iteration + 1, draw, density);
    if (!(tuner_.step_size * shape_.scales.maxCoeff() < widest_scale))
      throw failure("improper", "The chain runs off without bound.");
    if (iteration + 1 == settings_.warmup)
      finish();
  }

  void fields(checkpoint& state) {
    state.field("credit", credit_);
    state.bytes("report", report_);
    shape_.fields(state);
    tuner_.fields(state);
    window_.fields(state);
    if (settings_.may_swing)
      swings_.fields(state);
  }

 private:
  // Iterations before trees may go one deeper. While the metric is rough, short trajectories teach more than long ones.
  static constexpr int per_depth = 25;
  static constexpr double gradient_operations = 6e4, operations_a_parameter = 150;  // About those of a small model.
  static constexpr double stale_share = 0.3;    // Of warmup so far: the draws that were made with the worst metrics.
  // A smaller stretch changes no trajectory's length, and a smaller promise may be noise. A swing feels far less.
  static constexpr worth for_nuts{0.15, 1.2}, for_swings{0.03, 1};
  // Fewer draws than these cannot be split to find and test directions; are not thinned to fit the credit; and say
  // nothing of how well a chain mixes.
  static constexpr int fewest_to_split = 8, fewest_to_thin = 20, fewest_for_ess = 30;
  static constexpr int fewest_for_hierarchy = 24;  // Enough to fit a member on some, and judge it on the rest.
  static constexpr int fewest_to_settle = 60;      // More than the shortest warmup has.
  static constexpr double slow_ess_a_draw = 0.35;  // Below this, curvature varies and smaller steps repay their cost.
  static constexpr double unknown_gain = 1e9;      // Large enough that no one takes the metric for settled.

  const sampler_settings& settings_;
  const Eigen::Index size_;
  metric shape_{VectorXd::Ones(size_)};
  step_size_tuner tuner_{settings_.step_size, settings_.adapt_delta};
  swing_tuner swings_;
  window window_{size_};
  window_report report_{};
  double credit_ = 0;  // The operations that may be spent on finding directions: as many as on gradients.

  void take_metric(const given_metric& given) {
    if (given.scales.size() != size_t(size_) || given.directions.size() != size_ * given.stretches.size())
      throw failure("metric", std::to_string(size_));
    Eigen::Index rank = given.stretches.size();
    shape_.scales = VectorXd::Map(given.scales.data(), size_);
    shape_.directions = MatrixXd::Map(given.directions.data(), size_, rank);
    shape_.stretches = VectorXd::Map(given.stretches.data(), rank);
  }

  void finish() {
    window_.forget_before(*settings_.warmup);
    if (report_.draws >= fewest_for_ess)
      tuner_.step_size *= std::clamp(report_.ess / report_.draws / slow_ess_a_draw, 0.5, 1.0);
    if (settings_.may_lengthen_step)
      tuner_.step_size = clear_of_the_turn(tuner_.step_size, size_);
  }

  // Under `auto`, directions come from as many of the latest draws as there is credit for, and must promise a gain.
  metric with_directions(const draws& recent, const metric& diagonal) {
    const worth needed = settings_.may_swing ? for_swings : for_nuts;
    Eigen::Index count = recent.count();
    if (size_ < 2 || count < fewest_to_split)
      return diagonal;
    if (settings_.metric == "low_rank")
      return fit_low_rank(recent, diagonal, {needed.least_stretch, 1});
    while (count >= fewest_to_thin && low_rank_cost(size_, count) > credit_)
      count = count * 4 / 5;
    if (low_rank_cost(size_, count) > credit_)
      return diagonal;
    credit_ -= low_rank_cost(size_, count);
    return fit_low_rank(recent.last(count), diagonal, needed);
  }

  // Learns the hierarchy afresh, and moves the window and the draw to its variables. `later` is whitened and centred.
  void change_variables(transformed& density, const draws& later, point& draw) {
    const std::vector<variable> variables = largest_first(settings_.variables);
    const std::vector<int> scales = possible_scales(variables, later.correlations(), density.change);
    if (scales.empty())
      return;
    history seen{MatrixXd(window_.count(), size_), MatrixXd(window_.count(), size_)};
    window_.rewrite([&, row = 0](const point& each) mutable {
      point plain = density.change.to_model(each);
      seen.positions.row(row) = plain.position, seen.gradients.row(row++) = plain.gradient;
      return plain;
    });
    draw = density.change.to_model(draw);
    if (learns_layers)
      density.change = layered_search(density.model, variables, std::move(seen), scales, density.change).run();
    else
      density.change = hierarchy_search(density.model, variables, std::move(seen)).run(scales, density.change);
    window_.rewrite([&](const point& each) { return density.change.from_model(each); });
    draw = density.change.from_model(draw);
  }

  // Only the later draws can judge two metrics fairly.
  static draws later_of(const draws& recent) {
    return recent.last(std::max<Eigen::Index>(2, recent.count() * held_out_share)).centred();
  }

  void refit(int64_t iteration, point& draw, transformed* density) {
    window_.forget_before(iteration * stale_share);
    window_.forget_climb();
    draws recent = window_.contents().centred();
    const draws before = later_of(recent).whitened(shape_);
    bool has_new_blocks = false;
    if (density && size_ > 1 && recent.count() >= fewest_for_hierarchy) {
      const size_t blocks = density->change.parts();
      change_variables(*density, before, draw);
      has_new_blocks = density->change.parts() > blocks;
      if (blocks > 0 || has_new_blocks)
        recent = window_.contents().centred();
    }
    metric fitted = with_directions(recent, fit_diagonal(recent, shape_.scales));
    const draws after = later_of(recent).whitened(fitted);
    double gain = before.misfit() / after.misfit();
    double stiffening = after.gradients.norm() / before.gradients.norm();
    if (!std::isfinite(std::log(gain * stiffening)))
      gain = unknown_gain, stiffening = 1;
    tuner_.follow(stiffening, gain);
    if (settings_.may_swing)
      swings_.follow(recent.whitened(fitted), after, tuner_.step_size);
    shape_ = std::move(fitted);
    report_ = window_.report();
    // New variables take the chain where it has not been, so a short window cannot show that they have settled.
    report_.gain = has_new_blocks && recent.count() < fewest_to_settle ? unknown_gain : gain;
    report_.log_volume = shape_.log_volume(), report_.rank = shape_.rank();
  }
};

}  // namespace stanserve
