// Two passes over a row that is read once: gather a statistic of it, then write results that need it.
//
// A team's members take a row's packs in turn. Each keeps its first `HELD` in registers and its
// next `staged` in shared memory. Any after those are read a second time. The member that writes a
// pack is the only one to read it, so an output may be an input.
//
// Given: Index, LEN, GRAIN, EDGES, LANES, CLUSTER, HELD, MAX_THREADS, STAGES, REREADS, and a type, an
// ALIGN and a RANK for each tensor. Packs are aligned in the first tensor, and an ALIGN is a tensor's
// alignment there.
#pragma once
#include "operands.cuh"
#include "statistics.cuh"
#include "team.cuh"

using Members = Team<LANES, CLUSTER>;
// Loads in flight per thread, beyond the held packs.
constexpr int BATCH = 4;

// This team's row. A team past the last has an empty one, because its lanes must join their warp's shuffles.
struct Turn {
    bool is_idle;
    Index number;

    INLINE Turn(u64 rows) {
        Members::announce();
        is_idle = LANES > 0 && Members::row<Index>() >= Index(rows);
        number = is_idle ? 0 : Members::row<Index>();
    }

    template <class T>
    INLINE Cut<Index, LEN, GRAIN> cut(const T* start, u64 len) const { return {start, Index(is_idle ? 0 : len)}; }

    // Whether this is the one thread to write what concerns the whole row.
    INLINE bool is_leader() const { return !is_idle && Members::member() == 0; }
};

// Calls `visit(slot, pack)` for this member's `COUNT` packs from `first` on, those before `end`.
template <int COUNT, class Visit>
INLINE void each(Index first, Index end, Visit visit) {
    UNROLLED for (int slot = 0; slot < COUNT; ++slot) {
        const Index pack = first + slot * Members::size();
        if (pack < end) visit(slot, pack);
    }
}

// As many of the first bytes as both types have.
template <class To, class From>
INLINE To first_bytes(From x) {
    To y = {};
    memcpy(&y, &x, sizeof y < sizeof x ? sizeof y : sizeof x);
    return y;
}

// `row.read<N>(at)` loads the terms of `N` elements, whose `kept()` is at most 16 bytes that the
// statistic absorbs. The two steps are apart, so that all of a batch's loads are issued before the
// first is used. If `Row::IS_COPIED`, what is kept is just an aligned pack of `row.input`.
//
// `finish` takes the whole row's statistic, which is also returned, and gives the `write(at, kept)` of
// the second pass.
template <class Statistic, class Row, class Finish>
INLINE Statistic two_passes(const Row& row, const Cut<Index, LEN, GRAIN>& cut, u32 staged, Finish finish) {
#if __CUDA_ARCH__ >= 800
    constexpr bool COPIES_ASYNC = Row::IS_COPIED;
#else
    constexpr bool COPIES_ASYNC = false;
#endif
    using Terms = decltype(row.template read<LEN>(0));
    using EdgeTerms = decltype(row.template read<1>(0));
    using Kept = decltype(Terms().kept());
    static_assert(sizeof(Kept) <= sizeof(uint4));
    const u32 member = Members::member(), team = Members::size();

    const Index first_staged = member + HELD * team;
    const Index first_unkept = first_staged + staged * team, staged_end = min(first_unkept, cut.packs);
    // A thread reads only what it has staged itself, so the stage needs no barrier.
    extern __shared__ uint4 stage[];
    [[maybe_unused]] const auto each_staged = [&](auto visit) {
        uint4* place = stage + threadIdx.x;
        _Pragma("unroll 2") for (Index pack = first_staged; pack < staged_end; pack += team, place += blockDim.x) visit(place, pack);
    };
    [[maybe_unused]] const auto sweep = [&](Index first, Index end, auto visit) {
        for (; first < end; first += BATCH * team) {
            Terms batch[BATCH];
            each<BATCH>(first, end, [&](int slot, Index pack) { batch[slot] = row.template read<LEN>(cut.pack(pack)); });
            each<BATCH>(first, end, [&](int slot, Index pack) { visit(pack, batch[slot].kept()); });
        }
    };

    Terms terms[HELD];
    // With a spare place, since C++ has no empty arrays.
    EdgeTerms edge_terms[EDGES + 1];
    each<HELD>(member, cut.packs, [&](int slot, Index pack) { terms[slot] = row.template read<LEN>(cut.pack(pack)); });
    each<EDGES>(member, cut.edges, [&](int slot, u32 edge) { edge_terms[slot] = row.template read<1>(cut.edge(edge)); });
    if constexpr (STAGES && COPIES_ASYNC) {
        each_staged([&](uint4* place, Index pack) {
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(u32(__cvta_generic_to_shared(place))),
                         "l"(row.input + cut.pack(pack))
                         : "memory");
        });
    }

    Statistic statistic = Statistic::none();
    Kept held[HELD];
    decltype(EdgeTerms().kept()) edges[EDGES + 1];
    each<HELD>(member, cut.packs, [&](int slot, Index) { statistic.absorb(held[slot] = terms[slot].kept()); });
    each<EDGES>(member, cut.edges, [&](int slot, u32) { statistic.absorb(edges[slot] = edge_terms[slot].kept()); });
    if constexpr (STAGES) {
        if constexpr (COPIES_ASYNC) {
            asm volatile("cp.async.wait_all;" ::: "memory");
            each_staged([&](uint4* place, Index) { statistic.absorb(first_bytes<Kept>(*place)); });
        } else {
            uint4* place = stage + threadIdx.x;
            sweep(first_staged, staged_end, [&](Index, Kept pack) {
                statistic.absorb(pack);
                *place = first_bytes<uint4>(pack);
                place += blockDim.x;
            });
        }
    }
    if constexpr (REREADS) sweep(first_unkept, cut.packs, [&](Index, Kept pack) { statistic.absorb(pack); });

    statistic = Members::agree(statistic);
    const auto write_at = finish(statistic);
    const auto write = [&](Index pack, Kept kept) { write_at(cut.pack(pack), kept); };
    each<HELD>(member, cut.packs, [&](int slot, Index pack) { write(pack, held[slot]); });
    each<EDGES>(member, cut.edges, [&](int slot, u32 edge) { write_at(cut.edge(edge), edges[slot]); });
    if constexpr (REREADS) sweep(first_unkept, cut.packs, write);
    if constexpr (STAGES) each_staged([&](uint4* place, Index pack) { write(pack, first_bytes<Kept>(*place)); });
    return statistic;
}
