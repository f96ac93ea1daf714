// Takes the place of Stan's CSV writer, whose numbers cost more to print and parse than a wide fit does to sample.
//
// The header goes to the stream, and comments nowhere. The values go to output.bin as doubles, in slabs of
// rows, each slab column by column, so that stanserve_worker.output can read a few columns without the rest.
#define STAN_CALLBACKS_UNIQUE_STREAM_WRITER_HPP
#include <fstream>
#include <memory>
#include <stan/callbacks/writer.hpp>

namespace stan::callbacks {

template <typename Stream>
class unique_stream_writer final : public writer {
  static constexpr size_t slab_cells = 1 << 20;
  std::unique_ptr<Stream> header_;
  std::ofstream values_;
  std::unique_ptr<double[]> slab_;
  size_t width_ = 0, height_ = 0, rows_ = 0;

  void add_row(const double* row, size_t size) {
    if (!header_)
      return;
    if (size != width_)
      throw std::length_error("Stan wrote a row that does not match its header");
    for (size_t column = 0; column < width_; ++column)
      slab_[column * height_ + rows_] = row[column];
    if (++rows_ == height_)
      write_slab();
  }

  void write_slab() {
    for (size_t column = 1; column < width_ && rows_ < height_; ++column)
      std::memmove(&slab_[column * rows_], &slab_[column * height_], rows_ * sizeof(double));
    if (!values_.write(reinterpret_cast<const char*>(slab_.get()), rows_ * width_ * sizeof(double)).flush()) {
      std::perror("Writing the draws");
      std::_Exit(EXIT_FAILURE);
    }
    rows_ = 0;
  }

 public:
  explicit unique_stream_writer(std::unique_ptr<Stream>&& header, const std::string& comment_prefix = "")
      : header_(std::move(header)) {}
  unique_stream_writer(unique_stream_writer&&) = default;
  ~unique_stream_writer() {
    if (header_ && rows_)
      write_slab();
  }

  void operator()(const std::vector<std::string>& names) override {
    if (!header_)
      return;
    for (const std::string& name : names)
      *header_ << (width_++ ? "," : "") << name;
    *header_ << std::endl;
    height_ = std::max<size_t>(1, slab_cells / std::max<size_t>(1, width_));
    slab_.reset(new double[height_ * width_]);
    values_.open("output.bin", std::ios::binary);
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
  bool is_valid() const noexcept override { return header_ != nullptr; }
};

}  // namespace stan::callbacks
