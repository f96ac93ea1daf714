// The sampler behind the metrics `auto` and `low_rank`: NUTS, with a warmup that learns from gradients too.
//
// The worker says at which iterations the metric is fitted again, and when warmup ends. After that, nothing adapts.
#include "metric_fit.hpp"
#include "nuts.hpp"
#include "step_size.hpp"
#include "window.hpp"

namespace stanserve {
namespace {

class own_sampler final : public sampler {
 public:
  own_sampler(const target& density, generator& random, const sampler_settings& settings)
      : settings_(settings),
        size_(density.num_params_r()),
        current_{VectorXd(size_), VectorXd(size_)},
        shape_(VectorXd::Ones(size_)),
        nuts_(density, shape_, random),
        tuner_(settings.step_size, settings.adapt_delta),
        window_(size_) {}

  void start(const VectorXd& position, const given_metric& given) override {
    current_.position = position;
    nuts_.evaluate(current_);
    if (!given.scales.empty())
      take_metric(given);
    else if (settings_.adapts)  // Far from its mode, a steep coordinate is most likely a narrow one.
      shape_.scales = current_.gradient.cwiseAbs().cwiseMax(1).cwiseSqrt().cwiseInverse();
    if (settings_.adapts && size_ > 0)
      search_step_size();
  }

  transition step(int64_t iteration) override {
    bool is_warmup = !settings_.warmup || iteration < *settings_.warmup;
    if (!is_warmup || !settings_.adapts || size_ == 0)
      return nuts_.step(current_, tuner_.step_size, settings_.max_treedepth, !is_warmup);

    // While the metric is rough, a long trajectory teaches less than several short ones.
    int depth = std::min<int64_t>(settings_.max_treedepth, 2 + iteration / 25);
    transition done = nuts_.step(current_, tuner_.step_size, depth, false);
    tuner_.learn(done);
    if (!(tuner_.step_size > 1e-300))
      throw failure("step_size", "The step size has shrunk to nothing.");
    credit_ += done.steps * (6e4 + 150 * size_);  // About the operations in a gradient of a small model.
    const auto& refits = settings_.refits;
    bool is_refit = std::binary_search(refits.begin(), refits.end(), iteration + 1);
    if (!refits.empty() && iteration < refits.back())
      window_.add(iteration, current_);
    if (is_refit)
      refit(iteration + 1);
    if (!(tuner_.step_size * shape_.scales.maxCoeff() < widest_scale))
      throw failure("improper", "The chain runs off without bound.");
    if (iteration + 1 == settings_.warmup)
      finish_warmup();
    return done;
  }

  const VectorXd& position() const override { return current_.position; }
  const window_report* last_window() const override { return report_.draws > 0 ? &report_ : nullptr; }

  void keep(checkpoint& state) override {
    state.keep("position", current_.position);
    state.keep("gradient", current_.gradient);
    state.keep("log_density", current_.log_density);
    state.keep("credit", credit_);
    state.keep_bytes("report", report_);
    shape_.keep(state);
    tuner_.keep(state);
    window_.keep(state);
  }

 private:
  // Beyond this, squares overflow. Only a density that never falls away takes a chain so far.
  static constexpr double widest_scale = 1e100;
  const sampler_settings& settings_;
  const Eigen::Index size_;
  point current_;
  metric shape_;
  nuts nuts_;
  step_size_tuner tuner_;
  window window_;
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

  // Doubles or halves the step size until one step is about as likely to be accepted as not.
  void search_step_size() {
    auto is_short = [&] { return nuts_.energy_error(current_, tuner_.step_size) < 0.5; };
    bool was_short = is_short();
    do {
      tuner_.step_size *= was_short ? 2 : 0.5;
      if (tuner_.step_size > widest_scale)
        throw failure("improper", "The density is flat.");
      if (tuner_.step_size == 0)
        throw failure("step_size", "No step is small enough.");
    } while (is_short() == was_short);
    tuner_.step_size /= was_short ? 2 : 1;
  }

  void finish_warmup() {
    window_.forget_before(*settings_.warmup);
    // A chain mixes slowly where the curvature varies, and then smaller steps more than repay their cost.
    if (report_.draws >= 30)
      tuner_.step_size *= std::clamp(report_.ess / report_.draws / 0.35, 0.5, 1.0);
  }

  // Under `auto`, directions come from as many of the latest draws as there is credit for, and must promise a gain.
  metric with_directions(const draws& recent, const metric& diagonal) {
    Eigen::Index count = recent.count();
    if (size_ < 2 || count < 8)
      return diagonal;
    if (settings_.metric == "low_rank")
      return fit_low_rank(recent, diagonal, 1);
    while (count >= 20 && low_rank_cost(size_, count) > credit_)
      count = count * 4 / 5;
    if (low_rank_cost(size_, count) > credit_)
      return diagonal;
    credit_ -= low_rank_cost(size_, count);
    return fit_low_rank(recent.last(count), diagonal, 1.2);
  }

  void refit(int64_t iteration) {
    window_.forget_before(iteration * 0.3);
    window_.forget_climb();
    draws recent = window_.contents().centred();
    metric fitted = with_directions(recent, fit_diagonal(recent, shape_.scales));
    // Only the later draws can judge the two metrics fairly.
    draws later = recent.last(std::max<Eigen::Index>(2, recent.count() * 0.4)).centred();
    draws before = later.whitened(shape_), after = later.whitened(fitted);
    double gain = before.misfit() / after.misfit();
    double stiffening = after.gradients.norm() / before.gradients.norm();
    if (!std::isfinite(std::log(gain * stiffening)))
      gain = 1e9, stiffening = 1;
    tuner_.follow(stiffening, gain);
    shape_ = std::move(fitted);
    report_ = window_.report();
    report_.gain = gain, report_.log_volume = shape_.log_volume(), report_.rank = shape_.rank();
  }
};

}  // namespace

std::unique_ptr<sampler> make_own_sampler(const target& density, generator& random, const sampler_settings& settings) {
  return std::make_unique<own_sampler>(density, random, settings);
}

}  // namespace stanserve
