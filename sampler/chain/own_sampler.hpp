// The sampler behind the metrics `auto` and `low_rank`: NUTS and swings in changed variables, tuned by our own warmup.
#pragma once
#include "sampler.hpp"
#include "transform/listing.hpp"
#include "warmup/warmup.hpp"

namespace stanserve {

class own_sampler final : public sampler {
 public:
  own_sampler(const target& model, generator& random, const sampler_settings& settings)
      : settings_(settings), random_(random), density_(model) {}

  void start(const VectorXd& position, const given_metric& given) override {
    std::optional<hierarchy> change = read_hierarchy(given.hierarchy, size_);
    if (!change)
      throw failure("hierarchy", "The hierarchy does not suit the program.");
    density_.change = std::move(*change);
    current_.position = density_.change.from_model(position);
    system_.evaluate(current_);
    warmup_.start(system_, current_, given, random_);
  }

  transition step(int64_t iteration) override {
    bool is_warmup = settings_.is_warmup(iteration), adapts = is_warmup && settings_.adapts && size_ > 0;
    int depth = adapts ? warmup_.depth(iteration) : settings_.max_treedepth;
    const swing_tuner& swings = warmup_.swings();
    transition done = swings.is_due(iteration, is_warmup)
                          ? swing_.step(current_, swings.steps)
                          : nuts_.step(current_, warmup_.step_size(), depth, !is_warmup);
    done.step_size = warmup_.step_size();
    if (adapts)
      warmup_.learn(iteration, done, current_, learns_hierarchy_ ? &density_ : nullptr);
    double log_jacobian = 0;
    position_ = &density_.change.to_model(current_.position, log_jacobian);
    done.log_density = current_.log_density - log_jacobian;
    return done;
  }

  const VectorXd& position() const override { return *position_; }
  const window_report* last_window() const override { return warmup_.last_window(); }
  std::vector<dependence> dependences() const override { return density_.change.dependences(); }

  void fields(checkpoint& state) override {
    state.field("position", current_.position);
    state.field("gradient", current_.gradient);
    state.field("log_density", current_.log_density);
    warmup_.fields(state);
    learns_hierarchy_ &= !state.has_ended();
    if (!learns_hierarchy_)
      return;
    std::vector<double> list = listed(density_.change);
    state.list("hierarchy", list);
    if (state.is_loading) {
      std::optional<hierarchy> change = read_hierarchy(list, size_);
      checkpoint::require(change.has_value());
      density_.change = std::move(*change);
    }
    if (state.has_ended())  // It is from version 2, and goes on as it began.
      warmup_.learns_layers = false;
    else
      state.field("learns_layers", warmup_.learns_layers);
  }

 private:
  const sampler_settings& settings_;
  generator& random_;
  transformed density_;
  bool learns_hierarchy_ = true;  // A chain from a checkpoint of version 1 goes on as it began, without one.
  const Eigen::Index size_ = density_.num_params_r();
  point current_{VectorXd(size_), VectorXd(size_)};
  const VectorXd* position_ = nullptr;
  warmup warmup_{size_, settings_};
  const hamiltonian system_{density_, warmup_.shape()};
  nuts nuts_{system_, random_};
  swing swing_{system_, random_};
};

}  // namespace stanserve
