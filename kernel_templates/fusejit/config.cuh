// The constants that specialize a kernel. A rendered source derives `Config` from `Defaults`, and adds
// the types X, Y, Param, Residual and Held, and the schedule's sizes.
#pragma once

#include <fusejit/arguments.cuh>
#include <fusejit/pack.cuh>

namespace fusejit::kernels {

enum class Norm : u8 { none, layer, rms, l2, l2_clamp };
enum class Activation : u8 { none, gelu_tanh, gelu, silu, relu };
enum class Quant : u8 { none, fixed, per_token, per_group };

// Where the channels are, along which parameters vary:
//   trailing        a row is the normalized axes
//   channels_first  a sample is one line of adjacent elements for each channel, or index of a strided axis
//   channels_last   a sample is one line of all the channels for each pixel
//   short_lines     as channels_first, but a pack runs on from one channel's line into the next
enum class View : u8 { trailing, channels_first, channels_last, short_lines };

template <class... Roles>
constexpr u32 role_set(Roles... roles) {
  return (0U | ... | (1U << static_cast<int>(roles)));
}

struct Defaults {
  static constexpr View kView = View::trailing;
  static constexpr Norm kNorm = Norm::none;
  static constexpr Activation kActivation = Activation::none;
  static constexpr Quant kQuant = Quant::none;
  static constexpr int kQuantGroup = 0;
  static constexpr int kGroupWidth = 1;  // channels in a group
  static constexpr bool kGated = false;
  static constexpr bool kResidualPerChannel = false;
  static constexpr bool kRoundBeforeWeight = false;
  static constexpr bool kRoundStats = false;
  static constexpr bool kRoundAway = false;
  static constexpr bool kPowerOfTwoScale = false;
  static constexpr bool kAligned = false;      // every pack is whole, at an address that suits its size
  static constexpr bool kWhole = false;        // every pack is whole, at any address
  static constexpr bool kStaged = false;       // as the staged_rows schedule describes
  static constexpr bool kInterleaved = false;  // staged rows are the columns of a strided axis
  static constexpr bool kMayFold = false;      // a launch may fold a strided axis's lines, as Tile describes
  static constexpr bool kResident = false;     // a team has one unit, all in shared memory, and no cooperative launch
  static constexpr bool kEager = false;        // load parameters with the data: less latency, more registers

  template <class Real>
  FUSEJIT_DEVICE static Real epilogue(Real value, const Real* /*scalars*/) {
    return value;
  }
};

template <class C>
using Real = RealOf<typename C::X>;

template <class C, Role R>
concept Has = (C::kTensors & role_set(R)) != 0;

// An L2 norm over an inner axis.
template <class C>
inline constexpr bool kStridedAxis = C::kView == View::channels_first && C::kNorm != Norm::layer;

// A gated op takes two packs of x, half a row apart, for each pack of y.
template <class C>
inline constexpr int kHalves = C::kGated ? 2 : 1;

template <class C>
using Outputs = Array<Real<C>, C::kPack>;

template <class C>
FUSEJIT_DEVICE const Scalars<Real<C>>& scalars(const Arguments& args) {
  if constexpr (kSame<Real<C>, f64>) {
    return args.scalars.f64;
  } else {
    return args.scalars.f32;
  }
}

// Such a block has time to bring its inputs into L2. That reads no value, and L2 sees every write that follows.
FUSEJIT_DEVICE bool starts_early(const Arguments& args) { return arch::block_index() < args.early_blocks; }

// Comes before a kernel's first load or store in global memory.
FUSEJIT_DEVICE void enter_stream_order(const Arguments& args) {
  arch::wait_for_predecessor();
  if (args.release_successor) arch::release_successor();
}

}  // namespace fusejit::kernels
