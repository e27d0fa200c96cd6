#include <doctest/doctest.h>

#include <cmath>
#include <fusejit/fusejit.hpp>

#include "tests/kernels/harness.hpp"
#include "tools/reference/accuracy.hpp"

namespace fusejit::tests {

using tools::DeviceTensor;

TEST_SUITE_BEGIN("templates");

TEST_CASE("the softmax example is right") {
  const Deployment model = Runtime().load(source_path("examples/softmax/deploy.json"));
  constexpr int kRows = 37;
  constexpr int kWidth = 4096;
  const HostTensor input = tools::random_tensor(DType::f32, {kRows, kWidth}, 1);
  HostTensor wanted(DType::f32, input.shape);
  for (int first = 0; first < kRows * kWidth; first += kWidth) {
    double total = 0;
    for (int i = first; i < first + kWidth; ++i) total += std::exp(input.get(i) * 4);
    for (int i = first; i < first + kWidth; ++i) wanted.set(i, std::exp(input.get(i) * 4) / total);
  }
  const DeviceTensor x(DType::f32, input.shape);
  const DeviceTensor y(DType::f32, input.shape);
  x.upload(input);
  model.kernel("logits.softmax").launch({.grid = {kRows}, .block = {256}}, nullptr, y.view().data, x.view().data, 4.0F);
  const tools::Accuracy accuracy = compare(y.download(), wanted);
  CHECK_MESSAGE(accuracy.passed(), accuracy.summary());
}

TEST_CASE("the device header converts every 16-bit value to every type as the reference does") {
  Runtime runtime;
  runtime.add_template(
      {.name = "convert",
       .source = R"(template <class From, class To> __global__ void convert(To* singly, To* packed, const From* from) {
                          const int i = blockIdx.x * blockDim.x + threadIdx.x;
                          singly[i] = fusejit::from_real<To>(fusejit::to_real(from[i]));
                          if (i % 8 == 0) fusejit::store(packed + i, fusejit::load<8>(from + i));
                        })",
       .parameters = {"From", "To"}});
  for (const DType from : {DType::f16, DType::bf16}) {
    HostTensor all(from, {65536});
    for (std::size_t i = 0; i < all.bytes.size(); ++i) all.bytes[i] = static_cast<char>(i % 2 == 0 ? i / 2 : i / 512);
    const DeviceTensor input(from, all.shape);
    input.upload(all);
    for (const DType to : {DType::f16, DType::bf16, DType::f64, DType::int8, DType::fp8_e4m3, DType::fp8_e5m2}) {
      const DeviceTensor singly(to, all.shape);
      const DeviceTensor packed(to, all.shape);
      runtime.create(KernelSpec{.template_name = "convert", .parameters = {{"From", from}, {"To", to}}})
          .launch({.grid = {256}, .block = {256}}, nullptr, singly.view().data, packed.view().data, input.view().data);
      const HostTensor wanted = tensor_of_values(to, all.shape, values_of(all));
      CHECK(compare(singly.download(), wanted).inexact == 0);
      CHECK(compare(packed.download(), wanted).inexact == 0);
    }
  }
}

TEST_SUITE_END();

}  // namespace fusejit::tests
