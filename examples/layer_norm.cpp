// Normalizes two rows on the GPU. The memory is the caller's: here it comes from the driver, and in most
// programs from cudaMalloc or a framework.
#include <cuda.h>
#include <dlfcn.h>

#include <array>
#include <fusejit/fusejit.hpp>
#include <iostream>

namespace {

// Calls the driver that fusejit has opened, so that this example also builds where there is none to link.
template <class... Args>
void cuda(const char* function, Args... args) {
  const auto call = reinterpret_cast<CUresult (*)(Args...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), function));
  if (call == nullptr || call(args...) != CUDA_SUCCESS) throw std::runtime_error(std::string(function) + " failed");
}

void run() {
  using fusejit::DType;
  const fusejit::Runtime runtime;
  const fusejit::Op norm = runtime.create(fusejit::LayerNorm{.dtype = DType::f32, .shape = {-1, 4}});

  std::array<float, 8> values{1, 2, 3, 4, 50000, 50001, 50002, 50003};
  CUcontext context = nullptr;
  void* memory = nullptr;
  cuda("cuDevicePrimaryCtxRetain", &context, 0);
  cuda("cuCtxSetCurrent", context);
  cuda("cuMemAlloc_v2", &memory, sizeof values);
  cuda("cuMemcpyHtoD_v2", memory, values.data(), sizeof values);

  const fusejit::Tensor rows{memory, DType::f32, {2, 4}};
  norm.launch({.x = rows, .y = rows});

  cuda("cuMemcpyDtoH_v2", values.data(), memory, sizeof values);
  for (const float value : values) std::cout << value << ' ';
  std::cout << '\n';
}

}  // namespace

int main() {
  try {
    run();
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
