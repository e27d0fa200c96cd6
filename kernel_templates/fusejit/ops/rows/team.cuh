// The blocks that share a reduction, linked in one of the ways that Link lists.
#pragma once

#include <fusejit/reduce.cuh>

namespace fusejit::kernels {

// Each member posts its parts, all call exchange(), and then each may gather every member's. Mailboxes come
// in pairs: nobody writes one again before the exchange after next, by when all have read it.
template <class C>
class Team {
 public:
  // Every thread of the block constructs one.
  FUSEJIT_DEVICE explicit Team(const TeamArguments& args)
      : args_(args),
        index_(static_cast<int>(divide(arch::block_index(), args.members))),
        member_(static_cast<int>(arch::block_index()) - index_ * members()) {
    if (args.link == Link::cluster) arch::cluster_open<greater(C::Steps::reductions(), 2)>(signal());
  }

  // Every thread calls this once it has entered stream order.
  FUSEJIT_DEVICE void start() const {
    if (!meets_in_scratch()) return;
    if (arch::thread_index() == 0) arch::set_signal(member_ == 0 ? counter() : ticket(), 0);
    arch::sleep_for(index_ * args_.stagger_cycles);
  }

  [[nodiscard]] FUSEJIT_DEVICE int index() const { return index_; }
  [[nodiscard]] FUSEJIT_DEVICE int member() const { return member_; }

  // An aligned run of lanes calls this, each with the same part.
  template <class Part>
  FUSEJIT_DEVICE void post(int slot, const Part& part, int lanes) const {
    Part* const to = mailbox<Part>(exchanges_, member_, slot);
    const int lane = lane_index() & (lanes - 1);
    if (args_.link != Link::cluster) {
      if (lane == 0) *to = part;
      return;
    }
#pragma unroll 1
    for (int rank = lane; rank < members(); rank += lanes) send_part(to, part, signal(), rank);
  }

  // Every thread of every member calls this, once each member has posted `slots` parts. The call is also a
  // barrier for the block.
  template <class Part>
  FUSEJIT_DEVICE void exchange(int slots) {
    arch::block_barrier();
    if (args_.link == Link::cluster) {
      arch::cluster_receive(signal(), members() * slots * static_cast<int>(sizeof(Part)));
    }
    ++exchanges_;

    if (meets_in_scratch()) {
      if (arch::thread_index() < kWarp) arrive_and_wait();
      arch::block_barrier();
    }
  }

  // Joins the members' parts in `slot`, in a run of lanes.
  template <class Part>
  [[nodiscard]] FUSEJIT_DEVICE Part gather(int slot, int lanes) const {
    return across_list<Part>(members(), lanes,
                             [&](int member) { return *mailbox<Part>(exchanges_ - 1, member, slot); });
  }

 private:
  [[nodiscard]] FUSEJIT_DEVICE int members() const { return static_cast<int>(args_.members.value); }
  [[nodiscard]] FUSEJIT_DEVICE u64* signal() const {
    return reinterpret_cast<u64*>(arch::shared_memory()) + exchanges_;
  }

  [[nodiscard]] FUSEJIT_DEVICE bool meets_in_scratch() const { return !C::kResident && args_.link == Link::grid; }
  [[nodiscard]] FUSEJIT_DEVICE u32* counter() const { return args_.signals + index_ * kCounterStride; }
  [[nodiscard]] FUSEJIT_DEVICE u32* ticket() const {
    return args_.signals + (args_.teams * kCounterStride + arch::block_index());
  }

  // Scratch memory starts with any contents, so a member may use the counter only once it knows that the first member
  // has zeroed it. Each clears its own ticket and waits for the first to set that ticket. The first cannot tell whether
  // a clearing is still to come, so it sets the tickets again until all have arrived.
  FUSEJIT_DEVICE void arrive_and_wait() const {
    while (exchanges_ == 1 && member_ != 0 && arch::poll(ticket()) == 0) {
    }
    arch::fence();
    if (arch::thread_index() == 0) arch::increment_signal(counter());
    const int tickets = exchanges_ == 1 && member_ == 0 ? members() : 0;
    do {
#pragma unroll 1
      for (int member = arch::thread_index(); member < tickets; member += kWarp) arch::set_signal(ticket() + member, 1);
    } while (arch::poll(counter()) < exchanges_ * members());
  }

  // Parts lie in the order in which a warp gathers them: a group's side by side, or a strided axis's columns.
  template <class Part>
  [[nodiscard]] FUSEJIT_DEVICE Part* mailbox(u32 exchange, int member, int slot) const {
    const int pair_bytes = 2 * members() * args_.mailbox_bytes;
    char* const pair =
        args_.link >= Link::grid ? args_.mailboxes + index_ * pair_bytes : arch::shared_memory() + kSignalBytes;
    char* const all = pair + static_cast<int>(exchange % 2) * members() * args_.mailbox_bytes;
    if constexpr (C::kStridedAxis) return reinterpret_cast<Part*>(all + member * args_.mailbox_bytes) + slot;
    return reinterpret_cast<Part*>(all) + (slot * members() + member);
  }

  const TeamArguments& args_;
  int index_;
  int member_;
  u32 exchanges_ = 0;
};

}  // namespace fusejit::kernels
