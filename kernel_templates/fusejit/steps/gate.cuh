// v = activation(gate) * v. The gate is an input of its own, or else x holds both.
#pragma once

#include <fusejit/steps/activate.cuh>

namespace fusejit::kernels {

// Whether the op has a gate_limit or an up_offset.
enum class Bounds : u8 { none, clamped };

template <class C, class Function, Bounds Rule>
struct Gate : Step {
  static constexpr Roles tensors() { return role_set(Role::gate); }
  static constexpr Grain grain(Grain before) { return Activate<C, Function>::grain(before); }

  FUSEJIT_DEVICE static Real<C> value(const auto& at, const auto& in, int i) {
    if constexpr (Has<C, Role::gate>) {
      return product(at.args, input<Role::gate>(at, i), in[i]);
    } else if constexpr (C::kAlternating && C::kAligned) {
      return product(at.args, in[2 * i], in[2 * i + 1]);
    } else {
      return product(at.args, in[i], in[C::kPack + i]);
    }
  }

 private:
  FUSEJIT_DEVICE static Real<C> product([[maybe_unused]] const Arguments& args, Real<C> gate, Real<C> v) {
    if constexpr (Rule == Bounds::clamped) {
      const Real<C> limit = scalars<C>(args).gate_limit;
      gate = lesser(gate, limit);
      v = arch::clamp(v, -limit, limit) + scalars<C>(args).up_offset;
    }
    return Function::template of<Real<C>>(gate) * v;
  }
};

}  // namespace fusejit::kernels
