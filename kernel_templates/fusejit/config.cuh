// The constants that specialize a kernel. The host renders a struct `Config`, which derives from `Defaults` and adds:
//   kTensors   the op's tensors
//   Types      a struct that names each one's element type after it
//   Held       the element type of h, which is what the first stage makes
//   Steps      the op's Pipeline
//   kBlock     the most threads in a block
//   kPack      the elements in a pack
//   kPacks     the packs that a thread has in flight
// The row schedules also get kWidth, the columns of y, and kThreads, the threads that share a row. staged_rows gets
// kRounds, the rows that those threads take one after another. An op that rotates gets Rope, a Rotary. Templates call
// the config C.
#pragma once

#include <fusejit/common/arguments.cuh>
#include <fusejit/common/functions.cuh>
#include <fusejit/common/layout.cuh>
#include <fusejit/pack.cuh>

namespace fusejit::kernels {

struct Defaults {
  static constexpr View kView = View::trailing;
  static constexpr Roles kPerChannel = 0;  // full-size tensors that this op broadcasts from a value for each channel
  static constexpr Roles kPerRow = 0;      // the operands that have one value for each row
  static constexpr int kGroupWidth = 1;    // channels in a group
  static constexpr int kRuns = 1;          // equal runs of a pack, each of which may lie in a unit of its own
  static constexpr bool kGated = false;    // a pack of y comes from two packs of x, half a row apart
  static constexpr bool kStridedAxis = false;  // each column of a sample is a unit, as in an L2 norm over an inner axis
  static constexpr bool kAligned = false;      // every pack is whole, at an address that suits its size
  static constexpr bool kWhole = false;        // every pack is whole, at any address
  static constexpr bool kRagged = false;  // a warp's packs lie in one row that is not whole packs: see shifted_run.cuh
  static constexpr bool kStaged = false;  // full-size tensors pass through shared memory: see staged_rows.cuh
  static constexpr bool kInterleaved = false;  // the staged rows are the columns of a strided axis
  static constexpr bool kMayFold = false;      // a launch may fold a tile's lines: see tile.cuh
  static constexpr bool kHasRing = false;      // x is copied straight to the slots: see ring.cuh
  static constexpr bool kResident = false;     // a team has one unit, all in shared memory, and no cooperative launch
  static constexpr bool kEager = false;        // load parameters with the data: less latency, more registers
  static constexpr bool kPackByPack = false;   // a batch's loads do not overlap: more latency, fewer registers
  static constexpr bool kFewRows = false;      // the launch is bound by latency
  static constexpr bool kAhead = false;        // blocks prefetch ahead of the sweep: see access/ahead.cuh
  static constexpr bool kSpread = false;       // it may spread a row's threads over the blocks of a cluster
  static constexpr bool kSharesLanes = false;  // a step needs the packs of other lanes, for a scale or a rotation
  static constexpr bool kPerHead = false;      // parameters vary along the last leading axis too
  static constexpr bool kAlternating = false;  // a gated op's gates and values alternate
  static constexpr bool kReordered = false;    // threads take a row's packs in Rope's order
  static constexpr int kAngles = 0;            // the entries of `cos` that a pack needs
  static constexpr int kNumbers = 0;           // in the op's expressions
  static constexpr int kChoices = 0;           // the experts of a token
};

template <class C, Role R>
struct ElementType;

#define FUSEJIT_ROW(name, ...)            \
  template <class C>                      \
  struct ElementType<C, Role::name> {     \
    using Type = typename C::Types::name; \
  };
FUSEJIT_STEP_TENSORS(FUSEJIT_ROW)
#undef FUSEJIT_ROW

template <class C, Role R>
using TypeOf = typename ElementType<C, R>::Type;

template <class C>
using Real = RealOf<typename C::Types::x>;

// Facts about roles are concepts, because NVRTC would make a global of each constant for each role.
template <Role R, Roles Set>
concept Among = (Set >> static_cast<int>(R) & 1) != 0;

template <class C, Role R>
concept Has = Among<R, C::kTensors>;

template <Role... Rs>
struct RoleList {};

template <Roles Set, Role... Before>
struct Listing : Listing<rest_of(Set), Before..., first_of(Set)> {};

template <Role... All>
struct Listing<0, All...> {
  using Type = RoleList<All...>;
};

// A set's roles in the order of the table, for a template to expand.
template <Roles Set>
using ListOf = typename Listing<Set>::Type;

// The op's tensors that have x's extent by the table, and are smaller in this op.
template <class C>
inline constexpr Roles kShrunk = C::kPerChannel | C::kPerRow;

// The packs of x that make one pack of y.
template <class C>
inline constexpr int kHalves = C::kGated ? 2 : 1;

template <class C>
using Outputs = Array<Real<C>, C::kPack>;

// The member of a union of scalars that a launch has set.
template <class R>
FUSEJIT_DEVICE const auto& for_real(const auto& either) {
  if constexpr (Same<R, f64>) {
    return either.f64;
  } else {
    return either.f32;
  }
}

template <class C>
FUSEJIT_DEVICE const Scalars<Real<C>>& scalars(const Arguments& args) {
  return for_real<Real<C>>(args.scalars);
}

// What a kernel is passed. In this order, all that a small launch reads is adjacent, and misses the cache least.
template <class C>
struct Passed : Matrices<count_of(C::kTensors)>, Arguments, Numbers<C::kNumbers> {};

template <class C, Role R>
FUSEJIT_DEVICE const Matrix& matrix_of(const Arguments& args) {
  constexpr int kIndex = position_in(C::kTensors, R);
  return static_cast<const Passed<C>&>(args).matrices.items[kIndex];
}

// Whether the block may start while the kernel before it still runs, and so has time to bring its inputs into L2.
// That is safe: a prefetch reads no value, and L2 sees every write that follows.
FUSEJIT_DEVICE bool starts_early(const auto& args) { return arch::block_index() < args.early_blocks; }

// Waits for the kernel before this one. It comes before a kernel's first load or store in global memory.
FUSEJIT_DEVICE void enter_stream_order(const auto& args) {
  arch::wait_for_predecessor();
  if (args.release_successor) arch::release_successor();
}

}  // namespace fusejit::kernels
