#pragma once

#include <cstddef>
#include <fusejit/tensor.hpp>

namespace fusejit::detail {

// Device memory for the work that is queued on a stream while this object lives. Taking it and giving it back are
// queued too, so neither waits, and a graph can capture both. Throws DriverError.
class StreamMemory {
 public:
  StreamMemory(std::size_t bytes, Context context, Stream stream);
  StreamMemory(const StreamMemory&) = delete;
  StreamMemory& operator=(const StreamMemory&) = delete;
  ~StreamMemory();

  [[nodiscard]] void* data() const { return data_; }

 private:
  void* data_ = nullptr;
  Context context_;
  Stream stream_;
};

}  // namespace fusejit::detail
