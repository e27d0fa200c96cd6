// How the blocks of linear share out the weights. A *column* is the K values of a weight that make one output.
//
//   panel   kColumns adjacent columns of one weight. With two weights or halves for a gate, the two sides alternate
//   chunk   kChunk adjacent values of K. Each of kWarps warps takes a slice of kPieces pieces
//   quad    four adjacent pieces of a slice
//   stage   one chunk of one panel, as it lies in the ring
//   group   the panels whose sums a block has open together, so that they share each chunk of x
//
// Pieces and quads are those of x. Narrow weights have fewer bytes in the same slice.
//
// An output's sum runs through the chunks in each warp, and then through the warps. So its bits do not depend on the
// grid, the groups or the rows.
//
// With experts, a block has the panels once for each visit. Where the experts are summed, it has the chunks once for
// each visit instead, as if their weights lay end to end along K.
#pragma once

#include <fusejit/access/lines.cuh>
#include <fusejit/ops/linear/visits.cuh>

namespace fusejit::kernels::linear {

template <class C>
concept PairsPanels = C::kGating == Gating::two_weights || C::kGating == Gating::halves;

template <class C>
concept Narrow = !Same<typename C::Code, Element<C>>;

template <class C>
concept HasOneChunk = C::kChunks == 1 && !SumsExperts<C>;

// For a value that the warp branches on. With wide weights, whose warps have time to spare, the shuffle only delays a
// brief launch.
template <class C>
FUSEJIT_DEVICE int uniform_if_narrow(int value) {
  return Narrow<C> ? uniform(value) : value;
}

// Of so many values of a weight.
template <class C>
constexpr i64 weight_bytes(i64 values) {
  return Same<typename C::Code, fp4_e2m1> ? values >> 1 : values * int{sizeof(typename C::Code)};
}

FUSEJIT_DEVICE LinearHeader& header() { return object_at<LinearHeader>(arch::shared_memory()); }

// Waits for all the thread's groups of copies but the `latest`, or a few fewer. The instruction takes only a constant.
template <int Least = 0>
FUSEJIT_DEVICE void wait_for_groups_but(int latest) {
  if constexpr (Least < kMostCopyGroups - 1) {
    if (latest > Least) return wait_for_groups_but<Least + 1>(latest);
  }
  arch::wait_for_groups_but<Least>();
}

struct Panel {
  int weight;
  int first;  // of that weight's columns
  int columns;
  int visit = 0;
};

// One of a block's chunks.
struct Chunk {
  int in_row;
  int visit;
};

template <class C>
FUSEJIT_DEVICE Chunk chunk_at(u32 number) {
  if constexpr (SumsExperts<C>) return {static_cast<int>(number % C::kChunks), static_cast<int>(number / C::kChunks)};
  return {static_cast<int>(number), 0};
}

template <class C>
FUSEJIT_DEVICE Panel panel_at(const LinearArguments& args, int panel) {
  if constexpr (PairsPanels<C>) {
    constexpr bool kHalves = C::kGating == Gating::halves;
    const int outputs = args.weights[0].columns / (kHalves ? 2 : 1);
    const int side = panel & 1;
    const int first = (panel >> 1) * C::kColumns;
    return {kHalves ? 0 : side, first + (kHalves ? side * outputs : 0), lesser(outputs - first, int{C::kColumns})};
  } else {
    int weight = 0;
#pragma unroll
    for (int i = 1; i < C::kWeights; ++i) weight += panel >= args.weights[i].first_panel ? 1 : 0;
    const int first = (panel - args.weights[weight].first_panel) * C::kColumns;
    return {weight, first, lesser(args.weights[weight].columns - first, int{C::kColumns})};
  }
}

// What one block does. The blocks take panels, or pairs of them, in turn, so together they read adjacent memory. A
// block numbers its own panels from 0.
template <class C>
struct Work : RowGroup {
  static constexpr u32 kSides = PairsPanels<C> ? 2 : 1;

  int panels;
  int visits = 1;

  // The visits have been listed.
  FUSEJIT_DEVICE Work(const LinearArguments& args, const RowGroup& group) : RowGroup(group) {
    if constexpr (HasExperts<C>) visits = Visits<C>::in(args).count;
    const u32 turns = args.panels / kSides * (ListsExperts<C> ? visits : 1);
    panels = static_cast<int>((divide(turns - 1 - sharer, args.sharers) + 1) * kSides);
    if (ListsExperts<C> && sharer >= turns) panels = 0;
  }

  [[nodiscard]] FUSEJIT_DEVICE int chunks() const { return C::kChunks * (SumsExperts<C> ? visits : 1); }

  [[nodiscard]] FUSEJIT_DEVICE Panel panel(const LinearArguments& args, u32 own) const {
    const u32 turn = own / kSides * static_cast<u32>(args.sharers.value) + sharer;
    const u32 visit = ListsExperts<C> ? divide(turn, args.experts.turns) : 0;
    const u32 in_visit = turn - visit * static_cast<u32>(args.experts.turns.value);
    Panel found = panel_at<C>(args, static_cast<int>(in_visit * kSides + own % kSides));
    found.visit = static_cast<int>(visit);
    return found;
  }

  [[nodiscard]] FUSEJIT_DEVICE int end_of_group(const LinearArguments& args, int group) const {
    return lesser(group + args.group_panels, panels);
  }
};

// Where a stage comes from.
struct StageSource {
  const char* weight;  // its expert's, if there are any
  i64 stride;
  Panel panel;
  int k;
  u32 expert;
};

// Goes through a block's stages: group by group, in each chunk by chunk, and in each panel by panel.
template <class C>
struct StageWalk {
  int group = 0;  // its first panel
  int panel = 0;
  int chunk = 0;

  [[nodiscard]] FUSEJIT_DEVICE bool has_stage(const Work<C>& work) const {
    return group < work.panels && work.chunks() != 0;
  }

  [[nodiscard]] FUSEJIT_DEVICE StageSource source(const LinearArguments& args, const Work<C>& work) const {
    const Panel found = work.panel(args, panel);
    const auto [in_row, visit] = chunk_at<C>(chunk);
    const LinearWeight& weight = args.weights[found.weight];
    u32 expert = 0;
    if constexpr (HasExperts<C>) expert = Visits<C>::in(args).expert_of_visit[SumsExperts<C> ? visit : found.visit];
    return {weight.begin + expert * args.experts.strides[found.weight], weight.stride, found, in_row * C::kChunk,
            expert};
  }

  FUSEJIT_DEVICE void advance(const LinearArguments& args, const Work<C>& work) {
    if (++panel < work.end_of_group(args, group)) return;
    if (++chunk == work.chunks()) {
      chunk = 0;
      group = panel;
    }
    panel = group;
  }
};

template <class C>
inline constexpr int kSliceValues = C::kPieces * kInPiece<Element<C>>;

// Where a piece lies among the slices of several rows of x, or of several columns. Lane 4g + t reads piece t of a quad
// of line g, so odd lines trade their quads to use the other banks.
template <class C>
FUSEJIT_DEVICE int offset_among_slices(int line, int piece) {
  return (line * C::kPieces + (C::kPieces > 4 ? piece ^ (line & 1) * 4 : piece)) * kPieceBytes;
}

// A slice of a [K, N] weight has a line for each k. The lines of a quad go word by word through its four pieces, so
// that a transposing load of matrices gives a lane the same values as a plain load of its piece. This turns a k into
// its line, and back.
template <class C>
FUSEJIT_DEVICE u32 exchanged_line(u32 k) {
  constexpr u32 kInWord = 4 / sizeof(Element<C>);  // also for codes, which that load takes in pairs
  return (k & ~(15 * kInWord)) | (k & 3 * kInWord) << 2 | (k >> 2 & 3 * kInWord);
}

template <class C>
FUSEJIT_DEVICE int offset_of_slice() {
  return warp_index() * int{weight_bytes<C>(kSliceValues<C>)} * (C::kCopyEngine ? 1 : C::kColumns);
}

// The pieces in a line of a warp's slice of a stage. A line is a column, unless kTransposed.
template <class C>
inline constexpr int kLinePieces = weight_bytes<C>(C::kTransposed ? C::kColumns : kSliceValues<C>) / kPieceBytes;

// The copy engine cannot trade pieces, so its lines are padded.
template <class C>
FUSEJIT_DEVICE int offset_in_slice(int line, int piece) {
  // With fp4, a read takes one piece of each even or each odd column, which only as adjacent lines meet in no bank.
  if constexpr (Same<typename C::Code, fp4_e2m1>) line = (line & ~15) | (line & 1) << 3 | (line >> 1 & 7);
  if constexpr (C::kCopyEngine) return line * C::kLineBytes + piece * kPieceBytes;
  return C::kTransposed || Narrow<C> ? swizzled<kLinePieces<C>>(line, piece) : offset_among_slices<C>(line, piece);
}

}  // namespace fusejit::kernels::linear
