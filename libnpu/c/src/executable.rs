//! Executables, as files and in device memory.

use std::ffi::{CString, c_char};
use std::ptr::null;

use libnpu::{Buffer, Executable, ExecutableFile};

use crate::device::Device;
use crate::error::{ERROR_NOT_FOUND, Failure, Status, guard};
use crate::handle::{Created, Exclusive, Kind, Object, Shared};
use crate::kernel::Kernel;
use crate::pointer::{Array, Out, SizedOut, Text, c_string};

structs! {
    FileInfo = npu_file_info_t, first 40 bytes {
        struct_size: usize,
        format: *const c_char,
        isa: *const c_char,
        size: usize,
        kernels: usize,
    }
}

struct File {
    inner: ExecutableFile,
    format: CString,
    isa: Option<CString>,
}

impl Object for File {
    const KIND: Kind = Kind::File;
}

impl Object for Executable {
    const KIND: Kind = Kind::Executable;
}

#[unsafe(no_mangle)]
extern "C" fn npu_file_inspect(bytes: Array<u8>, size: usize, file: Created<File>) -> Status {
    guard(|| {
        file.with("file", || {
            let inner = libnpu::infer_format(bytes.get(size, "bytes")?)?;
            Ok(File {
                format: c_string(inner.format),
                isa: inner.isa.as_deref().map(c_string),
                inner,
            })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_file_destroy(file: Exclusive<File>) {
    file.destroy();
}

#[unsafe(no_mangle)]
extern "C" fn npu_file_describe(file: Shared<File>, info: SizedOut<FileInfo>) -> Status {
    guard(|| {
        let File { inner, format, isa } = file.get("file")?;
        let found = FileInfo {
            struct_size: 0,
            format: format.as_ptr(),
            isa: isa.as_ref().map_or(null(), |isa| isa.as_ptr()),
            size: inner.size,
            kernels: inner.kernels.len(),
        };
        info.set("info", found)
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_file_kernel_at(
    file: Shared<File>,
    ordinal: usize,
    kernel: Created<Kernel>,
) -> Status {
    guard(|| {
        kernel.with("kernel", || {
            let kernels = &file.get("file")?.inner.kernels;
            kernels.get(ordinal).map(Kernel::of_file).ok_or_else(|| {
                let message =
                    format!("no kernel with ordinal {ordinal}: the file has {}", kernels.len());
                Failure::own(ERROR_NOT_FOUND, message)
            })
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_load(
    device: Shared<Device>,
    bytes: Array<u8>,
    size: usize,
    constants: Array<u32>,
    constant_count: usize,
    executable: Created<Executable>,
) -> Status {
    guard(|| {
        executable.with("executable", || {
            let constants = constants.get(constant_count, "constants")?;
            Ok(device.device()?.load_with_constants(bytes.get(size, "bytes")?, constants)?)
        })
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_destroy(executable: Exclusive<Executable>) {
    executable.destroy();
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_kernel_count(
    executable: Shared<Executable>,
    count: Out<usize>,
) -> Status {
    guard(|| count.set("count", executable.get("executable")?.kernels().len()))
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_kernel(
    executable: Shared<Executable>,
    name: Text,
    kernel: Created<Kernel>,
) -> Status {
    guard(|| {
        kernel
            .with("kernel", || Ok(executable.get("executable")?.kernel(name.get("name")?)?.into()))
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_kernel_at(
    executable: Shared<Executable>,
    ordinal: usize,
    kernel: Created<Kernel>,
) -> Status {
    guard(|| kernel.with("kernel", || Ok(executable.get("executable")?.kernel_at(ordinal)?.into())))
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_symbol(
    executable: Shared<Executable>,
    name: Text,
    buffer: Created<Buffer>,
) -> Status {
    guard(|| {
        buffer.with("buffer", || Ok(executable.get("executable")?.symbol(name.get("name")?)?))
    })
}

#[unsafe(no_mangle)]
extern "C" fn npu_executable_memory(
    executable: Shared<Executable>,
    address: u64,
    size: usize,
    buffer: Created<Buffer>,
) -> Status {
    guard(|| buffer.with("buffer", || Ok(executable.get("executable")?.memory(address, size)?)))
}
