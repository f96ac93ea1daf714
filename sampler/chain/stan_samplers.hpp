// Stan's own samplers, set up in the order of its services, so that they give CmdStan's draws bit for bit.
//
// Their state is in protected members, which is why this unit is compiled with -fno-access-control.
#pragma once
#include <stan/callbacks/stream_logger.hpp>
#include <stan/model/gradient.hpp>

#include "sampler.hpp"

namespace stan::model {

template <>
inline void gradient(const stanserve::target& density, const Eigen::VectorXd& at, double& value,
                     Eigen::VectorXd& slope, callbacks::logger&) {
  density.evaluate(at, value, slope);
}

}  // namespace stan::model

#include <stan/mcmc/hmc/nuts/adapt_dense_e_nuts.hpp>
#include <stan/mcmc/hmc/nuts/adapt_diag_e_nuts.hpp>
#include <stan/mcmc/hmc/nuts/adapt_unit_e_nuts.hpp>
#include <stan/mcmc/hmc/static/adapt_dense_e_static_hmc.hpp>
#include <stan/mcmc/hmc/static/adapt_diag_e_static_hmc.hpp>
#include <stan/mcmc/hmc/static/adapt_unit_e_static_hmc.hpp>

namespace stanserve {

// `Stans` is one of the adapting classes, which with adaptation off are the plain ones.
template <typename Stans, bool is_nuts>
class stan_sampler final : public sampler {
  static constexpr bool is_diagonal = std::is_base_of_v<stan::mcmc::stepsize_var_adapter, Stans>;
  static constexpr bool is_dense = std::is_base_of_v<stan::mcmc::stepsize_covar_adapter, Stans>;

 public:
  stan_sampler(const target& density, generator& random, const sampler_settings& settings)
      : settings_(settings), stans_(density, random), current_(VectorXd(density.num_params_r()), 0, 0) {
    if constexpr (is_nuts) {
      stans_.set_nominal_stepsize(settings.step_size);
      stans_.set_max_depth(settings.max_treedepth);
    } else {
      stans_.set_nominal_stepsize_and_T(settings.step_size, settings.integration_time);
    }
    if (!settings.adapts)
      return;
    stans_.get_stepsize_adaptation().set_mu(std::log(10 * settings.step_size));
    stans_.get_stepsize_adaptation().set_delta(settings.adapt_delta);
    if constexpr (is_diagonal || is_dense)
      stans_.set_window_params(settings.warmup.value(), settings.windows.at(0), settings.windows.at(2),
                               settings.windows.at(1), silence_);
    stans_.engage_adaptation();
  }

  void start(const VectorXd& position, const given_metric& given) override {
    auto& inv_metric = stans_.z().inv_e_metric_;
    if (!given.inv_metric.empty()) {
      if (given.inv_metric.size() != size_t(inv_metric.size()))
        throw failure("metric", std::to_string(position.size()));
      std::copy(given.inv_metric.begin(), given.inv_metric.end(), inv_metric.data());
    }
    stans_.z().q = current_.cont_params_ = position;
    if (settings_.adapts)
      explained([&] { stans_.init_stepsize(silence_); });
  }

  transition step(int64_t iteration) override {
    explained([&] { current_ = stans_.transition(current_, silence_); });
    transition done{current_.log_prob(), current_.accept_stat(), stans_.epsilon_, stans_.energy_};
    if constexpr (is_nuts) {
      done.depth = stans_.depth_, done.steps = stans_.n_leapfrog_, done.diverged = stans_.divergent_;
      done.is_rough = done.acceptance < rough_acceptance;
    } else {
      // The acceptance underflows once the energy has risen by 745, which is near the 1,000 at which NUTS diverges.
      done.diverged = done.acceptance == 0;
    }
    if (settings_.adapts && iteration + 1 == settings_.warmup)
      stans_.disengage_adaptation();
    return done;
  }

  const VectorXd& position() const override { return current_.cont_params(); }

  void fields(checkpoint& state) override {
    state.field("position", current_.cont_params_);
    state.field("step_size", stans_.nom_epsilon_);
    state.field("inv_metric", stans_.z().inv_e_metric_);
    if constexpr (!is_nuts)
      state.field("steps", stans_.L_);
    state.field("is_adapting", stans_.adapt_flag_);
    if (!stans_.adapting())
      return;
    auto& step = stans_.get_stepsize_adaptation();
    state.field("step_counter", step.counter_);
    state.field("step_error", step.s_bar_);
    state.field("step_average", step.x_bar_);
    state.field("step_centre", step.mu_);
    if constexpr (is_diagonal)
      window_fields(state, stans_.var_adaptation_);
    if constexpr (is_dense)
      window_fields(state, stans_.covar_adaptation_);
  }

 private:
  // Stan's NUTS does not keep its largest error, but a trajectory that is mostly rejected has had a large one.
  static constexpr double rough_acceptance = 0.3;
  const sampler_settings& settings_;
  stan::callbacks::logger silence_;  // The target logs rejections itself.
  Stans stans_;
  stan::mcmc::sample current_;

  template <typename Windows>
  static void window_fields(checkpoint& state, Windows& windows) {
    state.field("window_counter", windows.adapt_window_counter_);
    state.field("window_size", windows.adapt_window_size_);
    state.field("window_end", windows.adapt_next_window_);
    state.field("window_draws", windows.estimator_.num_samples_);
    state.field("window_means", windows.estimator_.m_);
    state.field("window_squares", windows.estimator_.m2_);
  }

  // Stan gives its failures to adapt no type of their own.
  template <typename Action>
  static void explained(Action action) {
    try {
      action();
    } catch (const std::runtime_error& error) {
      std::string_view said = error.what();
      if (said.rfind("Posterior is improper", 0) == 0 || said.rfind("Numerical overflow in metric", 0) == 0)
        throw failure("improper", error.what());
      if (said.rfind("No acceptably small step size", 0) == 0)
        throw failure("step_size", error.what());
      throw;
    }
  }
};

class fixed_sampler final : public sampler {
  VectorXd position_;

 public:
  explicit fixed_sampler(size_t size) : position_(size) {}
  void start(const VectorXd& position, const given_metric&) override { position_ = position; }
  transition step(int64_t) override { return {}; }
  const VectorXd& position() const override { return position_; }
  void fields(checkpoint& state) override { state.field("position", position_); }
};

inline std::unique_ptr<sampler> make_stan_sampler(const target& density, generator& random,
                                                  const sampler_settings& settings) {
  using namespace stan::mcmc;
  if (settings.algorithm == "fixed_param")
    return std::make_unique<fixed_sampler>(density.num_params_r());
#define STANSERVE_CHOOSE(name)                                                               \
  if (settings.metric == #name) {                                                            \
    using with_trees = stan_sampler<adapt_##name##_nuts<target, generator>, true>;           \
    using with_steps = stan_sampler<adapt_##name##_static_hmc<target, generator>, false>;    \
    if (settings.algorithm == "nuts")                                                        \
      return std::make_unique<with_trees>(density, random, settings);                        \
    return std::make_unique<with_steps>(density, random, settings);                          \
  }
  STANSERVE_CHOOSE(diag_e)
  STANSERVE_CHOOSE(dense_e)
  STANSERVE_CHOOSE(unit_e)
#undef STANSERVE_CHOOSE
  throw std::invalid_argument("there is no such metric");
}

}  // namespace stanserve
