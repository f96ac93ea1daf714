// Writes draws as doubles, which cost nothing to print or parse. This is the one statement of their layout:
//
// A file is a series of slabs. A slab starts with its number of rows, as a 64-bit integer, and then holds its values
// column by column, so that a few columns can be read without the rest. Slabs may have any height.
#pragma once
#include <algorithm>
#include <cstring>
#include <fstream>
#include <memory>
#include <sstream>
#include <vector>

namespace stanserve {

struct file_closer {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using file_handle = std::unique_ptr<std::FILE, file_closer>;

// Throws the reason that the C library gave, unless a call to it succeeded.
inline void require_written(bool succeeded) {
  if (!succeeded)
    throw std::system_error(errno, std::generic_category(), "Writing the output");
}

inline void write_file(const std::string& path, const std::string& content) {
  file_handle file(std::fopen(path.c_str(), "wb"));
  require_written(file && std::fwrite(content.data(), 1, content.size(), file.get()) == content.size()
                  && std::fflush(file.get()) == 0);
}

inline std::string read_file(const std::string& path) {
  std::ostringstream content;
  content << std::ifstream(path, std::ios::binary).rdbuf();
  return content.str();
}

// Writes the names of the columns, as one line of CSV.
inline void write_header(const std::vector<std::string>& names) {
  std::string line;
  for (const std::string& name : names)
    line += (line.empty() ? "" : ",") + name;
  write_file("output.csv", line + '\n');
}

class slab_writer {
 public:
  // Rows are added to the end of the file. Those since the last `flush` are held in memory.
  slab_writer(const std::string& path, size_t width)
      : path_(path),
        width_(width),
        height_(std::clamp<size_t>(most_cells / std::max<size_t>(1, width), 1, most_rows)),
        slab_(new double[height_ * width_]) {}

  void add(const double* row, size_t size) {
    if (size != width_)
      throw std::length_error("Stan wrote a row that does not match its header");
    for (size_t column = 0; column < width_; ++column)
      slab_[column * height_ + rows_] = row[column];
    if (++rows_ == height_)
      flush();
  }

  void flush() {
    if (rows_ == 0)
      return;
    for (size_t column = 1; column < width_ && rows_ < height_; ++column)
      std::memmove(&slab_[column * rows_], &slab_[column * height_], rows_ * sizeof(double));
    file_handle file(std::fopen(path_.c_str(), "ab"));
    size_t cells = rows_ * width_;
    require_written(file && std::fwrite(&rows_, sizeof rows_, 1, file.get()) == 1
                    && std::fwrite(slab_.get(), sizeof(double), cells, file.get()) == cells
                    && std::fflush(file.get()) == 0);
    rows_ = 0;
  }

 private:
  // The odd height keeps a row's cells from sharing one set of the processor's cache.
  static constexpr size_t most_cells = 1 << 20, most_rows = 4099;
  const std::string path_;
  const size_t width_, height_;
  const std::unique_ptr<double[]> slab_;
  uint64_t rows_ = 0;
};

}  // namespace stanserve
