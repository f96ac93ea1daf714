// The sampler behind the metrics `auto` and `low_rank`: NUTS in changed variables, tuned by our own warmup.
#pragma once
#include "sampler.hpp"
#include "transform/transform.hpp"
#include "warmup/warmup.hpp"

namespace stanserve {

class own_sampler final : public sampler {
 public:
  own_sampler(const target& model, std::unique_ptr<transform> change, generator& random,
              const sampler_settings& settings)
      : settings_(settings), random_(random), density_(model, std::move(change)) {}

  void start(const VectorXd& position, const given_metric& given) override {
    current_.position = density_.change->from_model(position);
    system_.evaluate(current_);
    warmup_.start(system_, current_, given, random_);
  }

  transition step(int64_t iteration) override {
    bool is_warmup = settings_.is_warmup(iteration), adapts = is_warmup && settings_.adapts && size_ > 0;
    int depth = adapts ? warmup_.depth(iteration) : settings_.max_treedepth;
    transition done = nuts_.step(current_, warmup_.step_size(), depth, !is_warmup);
    if (adapts)
      warmup_.learn(iteration, done, current_);
    double log_jacobian = 0;
    position_ = &density_.change->to_model(current_.position, log_jacobian);
    done.log_density = current_.log_density - log_jacobian;
    return done;
  }

  const VectorXd& position() const override { return *position_; }
  const window_report* last_window() const override { return warmup_.last_window(); }

  void fields(checkpoint& state) override {
    state.field("position", current_.position);
    state.field("gradient", current_.gradient);
    state.field("log_density", current_.log_density);
    warmup_.fields(state);
    density_.change->fields(state);
  }

 private:
  const sampler_settings& settings_;
  generator& random_;
  transformed density_;
  const Eigen::Index size_ = density_.num_params_r();
  point current_{VectorXd(size_), VectorXd(size_)};
  const VectorXd* position_ = nullptr;
  warmup warmup_{size_, settings_};
  const hamiltonian system_{density_, warmup_.shape()};
  nuts nuts_{system_, random_};
};

}  // namespace stanserve
