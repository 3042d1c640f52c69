//! An open GPU.
#![allow(unsafe_code)]

use std::{fmt, hash, ptr};

use crate::{
    Properties, Result,
    context::Context,
    error, properties,
    sys::{CUcontext, CUdevice_attribute},
};

/// An open GPU: a cheap handle to one CUDA context.
///
/// Every handle to one context shares its streams and memory, however it was obtained. The
/// context stays open until the process ends. No thread has to make it current.
#[derive(Clone, Copy)]
#[doc(alias = "CUcontext", alias = "CUdevice")]
pub struct Device(pub(crate) &'static Context);

impl Device {
    /// Opens GPU number `ordinal` through its primary context, which the CUDA runtime and the
    /// libraries built on it also use.
    ///
    /// If the driver does not start or sees no GPU, the error has a remedy for this machine.
    #[doc(alias = "cuDevicePrimaryCtxRetain")]
    pub fn new(ordinal: usize) -> Result<Self> {
        Context::primary(ordinal).map(Self)
    }

    /// The number of GPUs that the driver sees, which may be 0.
    #[doc(alias = "cuDeviceGetCount")]
    pub fn count() -> Result<usize> {
        properties::device_count()
    }

    /// Works in a context that other code made.
    ///
    /// # Safety
    ///
    /// `context` must be a CUDA context, and from now on must never be destroyed or reset.
    pub unsafe fn borrow_raw(context: CUcontext) -> Result<Self> {
        if context.is_null() {
            return Err(error!(InvalidArgument, "the context is null; use `Device::new` instead"));
        }
        // SAFETY: the caller's promise is the same.
        unsafe { Context::shared(context) }.map(Self)
    }

    /// The driver's handle to the context. Do not destroy or reset it.
    pub fn as_raw(&self) -> CUcontext {
        self.0.raw.0
    }

    /// The number of this GPU.
    pub fn ordinal(&self) -> usize {
        self.0.ordinal
    }

    /// The fixed facts about this GPU.
    pub fn properties(&self) -> &Properties {
        &self.0.properties
    }

    /// Any attribute that the driver reports.
    #[doc(alias = "cuDeviceGetAttribute")]
    pub fn attribute(&self, which: CUdevice_attribute) -> Result<i32> {
        properties::attribute(properties::device_at(self.ordinal())?, which)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl hash::Hash for Device {
    fn hash<H: hash::Hasher>(&self, state: &mut H) {
        ptr::hash(self.0, state);
    }
}

impl fmt::Display for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "GPU {} ({})", self.ordinal(), self.properties().name)
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Device")
            .field("ordinal", &self.ordinal())
            .field("raw", &self.as_raw())
            .finish()
    }
}
