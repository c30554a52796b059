//! `npu compile`.
