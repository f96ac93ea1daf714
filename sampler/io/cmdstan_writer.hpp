// Takes the place of Stan's CSV writer in CmdStan's own command. Values go to output.bin, and comments nowhere.
#define STAN_CALLBACKS_UNIQUE_STREAM_WRITER_HPP
#include <stan/callbacks/writer.hpp>

#include "slabs.hpp"

namespace stan::callbacks {

template <typename Stream>
class unique_stream_writer final : public writer {
  bool is_wanted_;
  std::unique_ptr<stanserve::slab_writer> slabs_;

  void add_row(const double* row, size_t size) {
    if (slabs_)
      slabs_->add(row, size);
  }

 public:
  explicit unique_stream_writer(std::unique_ptr<Stream>&& file, const std::string& comment_prefix = "")
      : is_wanted_(file != nullptr) {}
  unique_stream_writer(unique_stream_writer&&) = default;

  ~unique_stream_writer() {
    try {
      if (slabs_)
        slabs_->flush();
    } catch (const std::exception& error) {
      stanserve::exit_with(error, EXIT_FAILURE);
    }
  }

  void operator()(const std::vector<std::string>& names) override {
    if (!is_wanted_)
      return;
    stanserve::write_header(names);
    stanserve::write_file("output.bin", "");
    slabs_ = std::make_unique<stanserve::slab_writer>("output.bin", names.size());
  }

  void operator()(const std::vector<double>& row) override { add_row(row.data(), row.size()); }
  void operator()(const Eigen::VectorXd& row) override { add_row(row.data(), row.size()); }
  void operator()(const Eigen::RowVectorXd& row) override { add_row(row.data(), row.size()); }
  void operator()(const Eigen::MatrixXd& draws) override {
    for (Eigen::Index draw = 0; draw < draws.cols(); ++draw)
      add_row(draws.col(draw).data(), draws.rows());
  }
  void operator()() override {}
  void operator()(const std::string& comment) override {}
  bool is_valid() const noexcept override { return is_wanted_; }
};

}  // namespace stan::callbacks
