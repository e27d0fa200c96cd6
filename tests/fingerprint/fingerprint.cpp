// What benchmarks/compare_commits.py asks of each commit. It needs no GPU.
//
//   fingerprint COUNT        prints the entries of the first random test cases, as a JSON list
//   fingerprint CASES CACHE  prints one JSON object, with a description of each kernel and launch by its name
//
// CASES is a file with a list of {"entry": {...}, "targets": [90, ...], "shapes": [[...], ...]}.
#include <elf.h>
#include <fmt/core.h>

#include <cstring>
#include <fstream>
#include <iostream>
#include <mutex>

#include "cache/digest.hpp"
#include "runtime/compiling/acquire.hpp"
#include "runtime/planning/render.hpp"
#include "runtime/spec/entry_json.hpp"
#include "runtime/spec/settings.hpp"
#include "runtime/support/parallel.hpp"
#include "tests/kernels/cases.hpp"
#include "tests/support/cards.hpp"
#include "tests/support/made_up_operands.hpp"

namespace fusejit::tests {
namespace {

using namespace detail;

template <class T>
T read_at(const std::string& bytes, std::size_t offset) {
  T value;
  std::memcpy(&value, bytes.substr(offset, sizeof value).data(), sizeof value);
  return value;
}

// The rest of a cubin names the templates' symbols, and so changes when the instructions do not.
std::string instructions_of(const Binary& binary) {
  const auto file = read_at<Elf64_Ehdr>(binary.cubin, 0);
  const auto section = [&](std::size_t i) {
    return read_at<Elf64_Shdr>(binary.cubin, file.e_shoff + i * sizeof(Elf64_Shdr));
  };
  for (std::size_t i = 0; i < file.e_shnum; ++i) {
    if (&binary.cubin.at(section(file.e_shstrndx).sh_offset + section(i).sh_name) == ".text." + binary.symbol) {
      return binary.cubin.substr(section(i).sh_offset, section(i).sh_size);
    }
  }
  throw Error("a cubin lacks the code of " + binary.symbol);
}

std::string describe_launch(const BoundOp& op, const OperandList& operands, std::size_t argument_bytes) {
  try {
    const detail::Binding binding = op.bind(operands);
    const detail::Geometry& grid = binding.geometry;
    const std::string_view bytes(reinterpret_cast<const char*>(binding.arguments.data()), argument_bytes);
    return fmt::format("kernel {}, {} blocks of {} in clusters of {}, {} bytes shared, arguments {}", grid.kernel,
                       grid.blocks, grid.threads, grid.cluster, grid.shared_bytes, cache::digest(bytes));
  } catch (const ArgumentError&) {
    return "refused";
  }
}

Json fingerprint(const Json& cases, const cache::Store& store) {
  Json found = Json::object();
  std::vector<std::pair<std::string, Program>> kernels;
  for (const Json& item : cases) {
    const OpSpec spec = read_op(JsonObject(item.at("entry")));
    for (const int sm : item.at("targets")) {
      for (int index = 0; Program& program : render_all(spec, Target{sm})) {
        kernels.emplace_back(fmt::format("{}: kernel {} for sm_{}", spec.name, index++, sm), std::move(program));
      }
    }
    const OpPlan plan = plan_of(spec, Target{90});
    const auto op = plan.bind(kH100);
    for (const Json& sizes : item.at("shapes")) {
      const Dims shape(sizes.get<std::vector<std::int64_t>>());
      for (const std::size_t offset : {0, 1}) {
        found[fmt::format("{}: {} launch on {}", spec.name, offset == 0 ? "aligned" : "misaligned", to_string(shape))] =
            describe_launch(*op, MadeUpOperands(*op, shape, offset).list, plan.argument_bytes);
      }
    }
  }

  Monitor monitor({});
  std::mutex mutex;
  parallel_for(kernels.size(), 0, [&](std::size_t i) {
    const auto& [name, program] = kernels[i];
    const Binary binary = acquire(program, Key(program), store, {}, monitor).binary;
    const std::string code = instructions_of(binary);
    const std::scoped_lock lock(mutex);
    found[name] = fmt::format("{} registers, {} bytes of code {}", binary.registers, code.size(), cache::digest(code));
  });
  return found;
}

Json random_entries(int count) {
  Json entries = Json::array();
  for (const OpSpec& spec : random_specs(count)) entries.push_back(to_entry(spec));
  return entries;
}

}  // namespace
}  // namespace fusejit::tests

int main(int argc, char** argv) {
  using namespace fusejit;
  try {
    if (argc == 2) {
      std::cout << tests::random_entries(std::stoi(argv[1])) << '\n';
    } else if (argc == 3) {
      const detail::Settings settings = detail::resolve_settings({.cache_dir = argv[2]});
      std::cout << tests::fingerprint(detail::Json::parse(std::ifstream(argv[1])), settings.store).dump(0) << '\n';
    } else {
      throw std::invalid_argument("usage: fingerprint COUNT, or fingerprint CASES CACHE");
    }
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
