//! The name by which ranks find each other.
#![allow(unsafe_code)]

use std::fmt;

use cutwater_core::Result;

use crate::{status::call, sys::ncclUniqueId};

/// Where the ranks of one communicator meet. It serves once.
#[derive(Clone, PartialEq, Eq)]
#[doc(alias = "ncclUniqueId")]
pub struct Id([u8; 128]);

impl Id {
    /// Starts to listen for the ranks on a port of this machine. This process must live until they
    /// have all joined.
    #[doc(alias = "ncclGetUniqueId")]
    pub fn new() -> Result<Self> {
        let mut id = ncclUniqueId::default();
        // SAFETY: the pointer is valid for one ID.
        unsafe { call!(ncclGetUniqueId(&mut id)) }?;
        Ok(Self(id.internal.map(|byte| byte.to_ne_bytes()[0])))
    }

    /// What to send to the other ranks.
    pub fn to_bytes(&self) -> [u8; 128] {
        self.0
    }

    /// The ID that gave these bytes.
    pub fn from_bytes(bytes: [u8; 128]) -> Self {
        Self(bytes)
    }

    pub(crate) fn raw(&self) -> ncclUniqueId {
        ncclUniqueId { internal: self.0.map(|byte| std::ffi::c_char::from_ne_bytes([byte])) }
    }
}

// The bytes admit their holder to the communicator, so they stay out of logs.
impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Id").finish_non_exhaustive()
    }
}
