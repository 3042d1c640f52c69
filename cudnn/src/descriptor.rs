//! Typed, owned descriptors of cuDNN's graph API.
#![allow(unsafe_code)]

use std::{ffi::c_void, ptr, sync::Arc};

use cutwater_core::{Result, error, internal::Handle};

use crate::{
    status::call,
    sys::{
        self, cudnnBackendAttributeName_t as Name, cudnnBackendAttributeType_t as Type,
        cudnnBackendDescriptorType_t as Kind,
    },
};

/// A type that an attribute can have.
///
/// # Safety
///
/// It has the layout of the C type that `TYPE` names, and any bits are a valid value.
pub(crate) unsafe trait Value: Copy {
    const TYPE: Type;
}

/// C's `bool`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub(crate) struct Flag(u8);

impl Flag {
    pub(crate) const YES: Self = Self(1);
}

macro_rules! values {
    ($($type:ty => $tag:ident),* $(,)?) => {$(
        // SAFETY: each pair is from NVIDIA's table of attribute types, and each type is a number,
        // an integer newtype or a raw pointer.
        unsafe impl Value for $type {
            const TYPE: Type = Type::$tag;
        }
    )*};
}

values! {
    i64 => CUDNN_TYPE_INT64,
    f32 => CUDNN_TYPE_FLOAT,
    f64 => CUDNN_TYPE_DOUBLE,
    sys::cudnnRngDistribution_t => CUDNN_TYPE_RNG_DISTRIBUTION,
    Flag => CUDNN_TYPE_BOOLEAN,
    sys::cudnnBackendKnobType_t => CUDNN_TYPE_KNOB_TYPE,
    sys::cudnnPointwiseMode_t => CUDNN_TYPE_POINTWISE_MODE,
    sys::cudnnReduceTensorOp_t => CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
    *mut c_void => CUDNN_TYPE_VOID_PTR,
    sys::cudnnHandle_t => CUDNN_TYPE_HANDLE,
    sys::cudnnDataType_t => CUDNN_TYPE_DATA_TYPE,
    sys::cudnnConvolutionMode_t => CUDNN_TYPE_CONVOLUTION_MODE,
    sys::cudnnBackendHeurMode_t => CUDNN_TYPE_HEUR_MODE,
    sys::cudnnBackendBehaviorNote_t => CUDNN_TYPE_BEHAVIOR_NOTE,
    sys::cudnnBackendNumericalNote_t => CUDNN_TYPE_NUMERICAL_NOTE,
}

#[derive(Debug)]
pub(crate) struct Descriptor {
    raw: Handle<c_void>,
    /// The descriptors that this one was made from. They are kept alive, because cuDNN does not
    /// promise to copy them.
    parts: Vec<Arc<Descriptor>>,
}

impl Descriptor {
    pub(crate) fn new(kind: Kind) -> Result<Self> {
        let mut raw = ptr::null_mut();
        // SAFETY: the pointer is valid for one descriptor.
        unsafe { call!(cudnnBackendCreateDescriptor(kind, &mut raw)) }?;
        Ok(Self { raw: Handle(raw), parts: Vec::new() })
    }

    pub(crate) fn raw(&self) -> sys::cudnnBackendDescriptor_t {
        self.raw.0
    }

    /// A handle among the values must be live; an address is not used before execution.
    pub(crate) fn set<T: Value>(self, name: Name, values: &[T]) -> Result<Self> {
        // SAFETY: the list has this many values of this type, which cuDNN checks and copies.
        unsafe {
            call!(cudnnBackendSetAttribute(
                self.raw(),
                name,
                T::TYPE,
                values.len() as i64,
                values.as_ptr().cast()
            ))
        }?;
        Ok(self)
    }

    pub(crate) fn set_part(self, name: Name, part: &Arc<Self>) -> Result<Self> {
        self.set_parts(name, std::slice::from_ref(part))
    }

    pub(crate) fn set_parts(mut self, name: Name, parts: &[Arc<Self>]) -> Result<Self> {
        let tag = Type::CUDNN_TYPE_BACKEND_DESCRIPTOR;
        let raw: Vec<_> = parts.iter().map(|part| part.raw()).collect();
        // SAFETY: this is a list of that many live descriptors, which are kept alive below.
        unsafe {
            call!(cudnnBackendSetAttribute(
                self.raw(),
                name,
                tag,
                raw.len() as i64,
                raw.as_ptr().cast()
            ))
        }?;
        self.parts.extend_from_slice(parts);
        Ok(self)
    }

    pub(crate) fn finalize(self) -> Result<Self> {
        // SAFETY: the descriptor and its parts are live.
        unsafe { call!(cudnnBackendFinalize(self.raw())) }?;
        Ok(self)
    }

    /// Finalizes a descriptor that others will be made from.
    pub(crate) fn into_part(self) -> Result<Arc<Self>> {
        self.finalize().map(Arc::new)
    }

    pub(crate) fn get<T: Value>(&self, name: Name) -> Result<Vec<T>> {
        // SAFETY: any bits are a valid `Value`.
        let mut values = vec![unsafe { std::mem::zeroed::<T>() }; self.count(name, T::TYPE)?];
        // SAFETY: the list has the type that the tag names.
        let written = unsafe { self.fill(name, T::TYPE, &mut values) }?;
        values.truncate(written);
        Ok(values)
    }

    pub(crate) fn get_one<T: Value>(&self, name: Name) -> Result<T> {
        // SAFETY: any bits are a valid `Value`.
        let mut value = [unsafe { std::mem::zeroed::<T>() }];
        // SAFETY: the list has the type that the tag names.
        match unsafe { self.fill(name, T::TYPE, &mut value) }? {
            0 => Err(error!(Other, "cuDNN gave no value for its attribute {}", name.0)),
            _ => Ok(value[0]),
        }
    }

    /// Descriptors of `kind` that cuDNN fills in.
    pub(crate) fn get_parts(self: &Arc<Self>, name: Name, kind: Kind) -> Result<Vec<Arc<Self>>> {
        self.get_up_to(self.count(name, Type::CUDNN_TYPE_BACKEND_DESCRIPTOR)?, name, kind)
    }

    pub(crate) fn get_up_to(
        self: &Arc<Self>,
        most: usize,
        name: Name,
        kind: Kind,
    ) -> Result<Vec<Arc<Self>>> {
        let tag = Type::CUDNN_TYPE_BACKEND_DESCRIPTOR;
        let blanks: Vec<_> = (0..most).map(|_| Self::new(kind)).collect::<Result<_>>()?;
        // SAFETY: the list holds live descriptors, as the tag says.
        let written =
            unsafe { self.fill(name, tag, &mut blanks.iter().map(Self::raw).collect::<Vec<_>>()) }?;
        let filled = blanks.into_iter().take(written).map(|mut part| {
            part.parts.push(self.clone());
            Arc::new(part)
        });
        Ok(filled.collect())
    }

    fn count(&self, name: Name, tag: Type) -> Result<usize> {
        let mut count = 0;
        // SAFETY: asked for no values, cuDNN writes only their number.
        unsafe {
            call!(cudnnBackendGetAttribute(self.raw(), name, tag, 0, &mut count, ptr::null_mut()))
        }?;
        Ok(count as usize)
    }

    /// # Safety
    ///
    /// `values` has the type that `tag` names.
    unsafe fn fill<T>(&self, name: Name, tag: Type, values: &mut [T]) -> Result<usize> {
        let (room, mut count) = (values.len() as i64, 0);
        if room > 0 {
            // SAFETY: cuDNN writes at most `room` values, of the caller's type.
            unsafe {
                call!(cudnnBackendGetAttribute(
                    self.raw(),
                    name,
                    tag,
                    room,
                    &mut count,
                    values.as_mut_ptr().cast()
                ))
            }?;
        }
        Ok(count as usize)
    }
}

impl Drop for Descriptor {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours, and all that was made from it has been destroyed.
        let _ = unsafe { sys::cudnnBackendDestroyDescriptor(self.raw()) };
    }
}
