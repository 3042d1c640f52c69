//! A thread's recent plans. Planning a map takes longer than all else that the host does for it, and
//! a program makes the same calls over and over.

use std::{cell::RefCell, rc::Rc, thread::LocalKey};

use cutwater_core::{Layout, Result};
use foldhash::HashMap;
use smallvec::SmallVec;

/// Past this many, all are forgotten. A model has far fewer kinds of call, unless its shapes keep
/// changing, and then old plans are of no use.
const MOST_PLANS: usize = 1024;
/// No plan tells larger alignments apart. The widest pack has 16 elements of 8 bytes.
const LARGEST_ALIGNMENT: u64 = 128;

/// All that a plan depends on, as words. Whatever has a varying length starts with that length, so
/// that two different calls never give the same words.
#[derive(Default)]
pub(crate) struct Key(SmallVec<[u64; 64]>);

impl Key {
    #[inline]
    pub(crate) fn push(&mut self, word: u64) {
        self.0.push(word);
    }

    #[inline]
    pub(crate) fn extend<const N: usize>(&mut self, words: [u64; N]) {
        words.into_iter().for_each(|word| self.push(word));
    }

    /// The first word has its top bit set, so that a small number in its place can mean something else.
    #[inline]
    pub(crate) fn push_tensor(&mut self, layout: &Layout, address: u64) {
        let (dtype, rank) = (layout.dtype() as u64, layout.shape().len() as u64);
        self.push(1 << 63 | dtype << 16 | rank << 8 | (address % LARGEST_ALIGNMENT));
        for (&size, &stride) in layout.shape().iter().zip(layout.strides()) {
            self.extend([size as u64, stride as u64]);
        }
    }
}

pub(crate) type Recent<P> = RefCell<HashMap<Box<[u64]>, Rc<P>>>;

/// The plan under `key`, which `make` gives if this thread has none.
#[inline]
pub(crate) fn plan<P>(
    recent: &'static LocalKey<Recent<P>>,
    key: &Key,
    make: impl FnOnce() -> Result<P>,
) -> Result<Rc<P>> {
    // A thread that is ending has no plans, and keeps none.
    if let Ok(Some(known)) = recent.try_with(|plans| plans.borrow().get(&key.0[..]).cloned()) {
        return Ok(known);
    }
    let plan = Rc::new(make()?);
    let _ = recent.try_with(|plans| {
        let mut plans = plans.borrow_mut();
        if plans.len() == MOST_PLANS {
            plans.clear();
        }
        plans.insert(key.0[..].into(), plan.clone());
    });
    Ok(plan)
}

#[cfg(test)]
mod tests {
    use std::{cell::Cell, collections::HashSet};

    use cutwater_core::DType::*;

    use super::*;
    use crate::{Expr, expr::Applied};

    #[test]
    fn calls_that_differ_have_different_keys() {
        let x = || Expr::<f32>::previous();
        let expressions = [
            x(),
            Expr::previous_of(0),
            Expr::previous_of(1),
            Expr::coordinate(0),
            Expr::coordinate(1),
            Expr::from(1.0),
            Expr::<f64>::previous().cast(),
            Expr::<bool>::previous().cast(),
            -x(),
            x().ne(1.0).cast(),
            x().eq(1.0).cast(),
            x() - 1.0,
            1.0 - x(),
        ];
        let formulas = expressions.iter().map(|expression| {
            let mut key = Key::default();
            Applied::new(&[expression]).unwrap().describe(&mut key);
            key.0
        });
        let tensors = [
            (F32, &[4, 2][..], &[2, 1][..], 0),
            (F32, &[4, 2], &[2, 1], 64),
            (I32, &[4, 2], &[2, 1], 0),
            (F32, &[4, 2], &[1, 4], 0),
            (F32, &[2, 2], &[2, 1], 0),
            (F32, &[4], &[2], 0),
        ];
        let keys = formulas.chain(tensors.map(|(dtype, shape, strides, address)| {
            let mut key = Key::default();
            key.push_tensor(&Layout::strided(dtype, shape, strides).unwrap(), address);
            key.0
        }));
        assert_eq!(keys.collect::<HashSet<_>>().len(), expressions.len() + tensors.len());
    }

    #[test]
    fn a_plan_is_made_once_and_only_so_many_are_kept() {
        thread_local!(static PLANS: Recent<u64> = Recent::default());
        let made = Cell::new(0);
        for number in (0..3 * MOST_PLANS as u64).flat_map(|number| [number; 2]) {
            let make = || Ok(made.replace(made.get() + 1));
            assert_eq!(*plan(&PLANS, &Key([number][..].into()), make).unwrap(), number);
            assert!(PLANS.with_borrow(HashMap::len) <= MOST_PLANS);
        }
    }
}
