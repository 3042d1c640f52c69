//! Checks that tokens, caches, lengths, starts and a page table describe the same sequences.

use cutwater_core::{ArgumentList, ByValue, DType, Layout, Result, Tensor, error};

use super::CachedAttention;
use crate::{
    Rotary,
    rotary::axes,
    tensor::{check_dtype, check_float, check_index, check_shape},
    variant::words,
};

/// `MOST` of `sequences.cuh`: the limit of every count.
pub(super) const MOST: usize = 1 << 29;

/// The most elements that the sequences' keys can have together. Strides of 0 and shared pages can
/// describe far more than any GPU holds, which would run for hours.
const MOST_ELEMENTS: usize = 1 << 44;

/// Refuses so many pairs of a query and a key that they would run for hours, as strides of 0 can
/// describe. `sizes` are the batch, the heads, the queries and the keys that each of those sees.
pub fn check_scores(sizes: [usize; 4]) -> Result<()> {
    if sizes.into_iter().fold(1, usize::saturating_mul) <= 1 << 52 {
        return Ok(());
    }
    Err(error!(
        Unsupported,
        "the batch, heads, queries and keys are {sizes:?}, and attention takes up to 2^52 scores; \
         split the work"
    ))
}

/// The types of the tensors that say where tokens are, if there are any.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Indices {
    pub(super) length: Option<DType>,
    pub(super) start: Option<DType>,
    pub(super) page: Option<DType>,
    pub(super) frequency: Option<DType>,
}

impl Indices {
    /// What `sequences.cuh` and `rotation.cuh` take as given, but for the element.
    pub(super) fn source(&self) -> String {
        let given = [self.length, self.start, self.page];
        let [has_lengths, is_packed, is_paged] = given.map(|dtype| dtype.is_some());
        let [length, start, page] = given.map(|dtype| dtype.unwrap_or(DType::I32));
        let frequency = self.frequency.unwrap_or(DType::F32);
        format!(
            "using Length = {length};\n\
             using Start = {start};\n\
             using Page = {page};\n\
             using Frequency = {frequency};\n\
             constexpr bool HAS_LENGTHS = {has_lengths}, IS_PACKED = {is_packed}, IS_PAGED = {is_paged};\n"
        )
    }
}

/// The sizes of a call, none of them above [`MOST`].
#[derive(Clone, Copy, Debug)]
pub(super) struct Batch {
    pub(super) indices: Indices,
    pub(super) sequences: usize,
    /// The sizes of the tokens' batch and length axes.
    pub(super) outer: usize,
    pub(super) tokens: usize,
    pub(super) key_heads: usize,
    pub(super) widths: [usize; 2],
    /// The most keys of one sequence.
    pub(super) capacity: usize,
    pub(super) pages: usize,
    pub(super) page_size: usize,
}

impl Batch {
    /// `tokens` is that of the queries or of the new keys, whose heads are left to the caller.
    pub(super) fn new(
        attention: &CachedAttention<'_>,
        (role, tokens): (&str, &Layout),
        [keys, values]: [&Layout; 2],
    ) -> Result<Self> {
        let [outer, heads, length, width] = axes(role, tokens)?;
        let [pages, key_heads, page_size, _] = axes("the key cache", keys)?;
        let [.., value_width] = axes("the value cache", values)?;
        check_float(role, tokens)?;
        check_dtype("the key cache", keys, tokens.dtype())?;
        check_dtype("the value cache", values, tokens.dtype())?;
        attention.rotary.map_or(Ok(()), |rotary| rotary.check(width))?;

        let [lengths, starts, table] = attention.index_tensors().map(|it| it.map(Tensor::layout));
        let sequences =
            starts.map_or(Ok(outer), |starts| packed_sequences(starts, role, tokens))?;
        if let Some(lengths) = lengths {
            check_index("the lengths' tensor", lengths)?;
            check_shape("the lengths' tensor", lengths, &[sequences])?;
        }
        let (shape, capacity) = match (lengths, table) {
            (Some(_), Some(table)) => (
                [pages, page_size],
                pages_per_sequence(table, sequences)?.saturating_mul(page_size),
            ),
            (Some(_), None) => ([sequences, page_size], page_size),
            (None, None) if starts.is_some() => ([1, length], length),
            (None, None) => ([sequences, page_size], page_size),
            (None, Some(_)) => return Err(needs_lengths("a page table")),
        };
        check_shape("the key cache", keys, &[shape[0], key_heads, shape[1], width])?;
        check_shape("the value cache", values, &[shape[0], key_heads, shape[1], value_width])?;

        let rows =
            [outer, heads, length].iter().fold(1usize, |all, &n| all.saturating_mul(n.max(1)));
        let counts = [
            ("heads of all tokens", rows),
            ("heads of all sequences", sequences.max(1).saturating_mul(key_heads.max(1))),
            ("keys in a sequence", capacity.max(page_size)),
            ("pages", pages),
        ];
        if let Some((what, count)) = counts.into_iter().find(|&(_, count)| count > MOST) {
            return Err(error!(
                Unsupported,
                "attention takes up to {MOST} {what}, and was given {count}; split the work"
            ));
        }
        // Packed tokens with no lengths divide one row of keys among them.
        let caches = if lengths.is_none() { shape[0] } else { sequences };
        let sizes = [caches, key_heads, capacity, width.max(value_width)];
        if sizes.into_iter().fold(1, usize::saturating_mul) > MOST_ELEMENTS {
            return Err(error!(
                Unsupported,
                "the sequences, key heads, capacity and width are {sizes:?}, and attention takes up \
                 to 2^44 elements of keys; split the work"
            ));
        }
        let [length_type, start, page] = [lengths, starts, table].map(|it| it.map(Layout::dtype));
        let frequency = attention.rotary.map(|rotary| rotary.frequencies.layout().dtype());
        Ok(Self {
            indices: Indices { length: length_type, start, page, frequency },
            sequences,
            outer,
            tokens: length,
            key_heads,
            widths: [width, value_width],
            capacity,
            pages,
            page_size,
        })
    }

    /// Refuses new keys and values that are not those of these tokens.
    pub(super) fn check_new(&self, new: [&Tensor<'_>; 2], dtype: DType) -> Result<()> {
        if self.indices.length.is_none() {
            return Err(needs_lengths("appending"));
        }
        let roles = ["the new keys' tensor", "the new values' tensor"];
        (0..2).try_for_each(|i| {
            check_dtype(roles[i], new[i].layout(), dtype)?;
            let shape = [self.outer, self.key_heads, self.tokens, self.widths[i]];
            check_shape(roles[i], new[i].layout(), &shape)
        })
    }

    /// Adds the arguments that both kernels have, from `lengths` to `rotation`.
    pub(super) fn push_arguments<'a>(
        &self,
        attention: &'a CachedAttention<'_>,
        arguments: &mut ArgumentList<'a>,
    ) {
        for tensor in attention.index_tensors() {
            arguments.push(tensor.map(Tensor::memory));
        }
        let rotary = attention.rotary.as_ref();
        arguments.push(self.encode(attention));
        arguments
            .push(rotary.map(|rotary| rotary.frequencies.memory()))
            .push(Rotary::encode(rotary));
    }

    /// `struct Batch` of `sequences.cuh`.
    fn encode(&self, attention: &CachedAttention<'_>) -> ByValue<[u64; 11]> {
        let [lengths, starts, table] = attention.index_tensors().map(|it| it.map(Tensor::layout));
        words(&[
            lengths.map_or(&[0], Layout::strides),
            starts.map_or(&[0], Layout::strides),
            table.map_or(&[0, 0], Layout::strides),
            &[self.sequences, self.tokens, self.capacity, self.pages, self.page_size],
            &reciprocal(self.page_size.max(1)),
        ])
    }
}

impl CachedAttention<'_> {
    fn index_tensors(&self) -> [Option<&Tensor<'_>>; 3] {
        [self.lengths, self.starts, self.page_table]
    }
}

fn needs_lengths(what: &str) -> cutwater_core::Error {
    error!(InvalidArgument, "{what} needs each sequence's length; use `CachedAttention::new`")
}

fn packed_sequences(starts: &Layout, role: &str, tokens: &Layout) -> Result<usize> {
    check_index("the starts' tensor", starts)?;
    match (starts.shape(), tokens.shape()[0]) {
        (&[count], 1) if count > 0 => Ok(count - 1),
        _ => Err(error!(
            InvalidArgument,
            "the starts are {starts} and {role} is {tokens}; give packed tokens a batch axis of 1, \
             and the starts one axis, with an element for each sequence and one for the end"
        )),
    }
}

fn pages_per_sequence(table: &Layout, sequences: usize) -> Result<usize> {
    check_index("the page table", table)?;
    match *table.shape() {
        [rows, pages] if rows == sequences => Ok(pages),
        _ => Err(error!(
            InvalidArgument,
            "the page table is {table}; give it the shape [{sequences}, pages per sequence]"
        )),
    }
}

/// A factor and a shift: the high word of `2 × n × factor`, shifted, is `n / divisor` below 2³¹.
fn reciprocal(divisor: usize) -> [usize; 2] {
    let shift = divisor.next_power_of_two().ilog2();
    [(1usize << (31 + shift)).div_ceil(divisor), shift as usize]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_that_only_repeat_in_memory_are_limited() {
        let batch = |keys| {
            let queries = Layout::contiguous(DType::F16, &[1 << 20, 1, 1, 64]).unwrap();
            let cache =
                Layout::strided(DType::F16, &[1 << 20, 1, keys, 64], &[0, 0, 0, 1]).unwrap();
            Batch::new(&CachedAttention::without_cache(), ("the queries", &queries), [&cache; 2])
        };
        assert_eq!(batch(1 << 18).unwrap().capacity, 1 << 18);
        assert!(batch((1 << 18) + 1).unwrap_err().to_string().contains("2^44"));
    }

    #[test]
    fn a_reciprocal_finds_the_page_of_every_key() {
        for size in (1..300).chain([65_535, 65_537, MOST / 2 + 1, MOST - 1, MOST]) {
            let [factor, shift] = reciprocal(size);
            assert!(u32::try_from(factor).is_ok());
            let last = MOST / size * size;
            for key in [0, size - 1, size, last - 1, last, MOST] {
                assert_eq!((2 * key * factor) >> (32 + shift), key / size, "{key} / {size}");
            }
        }
    }
}
