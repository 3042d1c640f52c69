// What each reduction knows of some of its elements.
//
// `of` makes it from one element and that one's position. `merge` joins any two, and `then` two
// whose second has only later elements, which may be cheaper.
//
// Given: Index.
#pragma once
#include "packs.cuh"

template <class Self>
struct Unordered {
    static INLINE Self of(f32 x, Index) { return {{}, x}; }
    INLINE Self then(Self later) const { return static_cast<const Self*>(this)->merge(later); }
    INLINE Self moved(Index) const { return *static_cast<const Self*>(this); }
    INLINE f32 result(f32) const { return static_cast<const Self*>(this)->value; }
};

template <bool MEAN>
struct Total : Unordered<Total<MEAN>> {
    f32 value;
    static INLINE Total none() { return {{}, 0}; }
    INLINE Total merge(Total other) const { return {{}, value + other.value}; }
    INLINE f32 result(f32 len) const { return MEAN ? value / len : value; }
};

using Sum = Total<false>;
using Mean = Total<true>;

struct Max : Unordered<Max> {
    f32 value;
    static INLINE Max none() { return {{}, -infinity()}; }
    INLINE Max merge(Max other) const { return {{}, maximum(value, other.value)}; }
};

struct Min : Unordered<Min> {
    f32 value;
    static INLINE Min none() { return {{}, infinity()}; }
    INLINE Min merge(Min other) const { return {{}, minimum(value, other.value)}; }
};

// The first NaN, or else the first of the greatest. Where `none` wins, all were -inf and 0 is right.
struct ArgMax {
    f32 value;
    Index position;

    static INLINE ArgMax none() { return {-infinity(), 0}; }
    static INLINE ArgMax of(f32 x, Index position) { return {x, position}; }
    INLINE bool is_below(ArgMax other) const { return !(other.value <= value) & (value == value); }
    INLINE ArgMax then(ArgMax later) const { return is_below(later) ? later : *this; }
    INLINE ArgMax merge(ArgMax other) const { return position <= other.position ? then(other) : other.then(*this); }
    INLINE ArgMax moved(Index distance) const { return {value, position + distance}; }
    INLINE Index result(f32) const { return position; }
};
