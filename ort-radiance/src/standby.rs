//! The CPU provider, for a run whose sizes a module refuses.
//!
//! Compiled code stretches only a size that is fixed at 1, and whether a dynamic one needs that shows
//! only in a run. If the sizes are simply wrong, this also gives ONNX Runtime's own error.

use std::io::{Read, Seek, Write};
use std::sync::Mutex;

use anyhow::{Context, Result};
use compile::partition::value_name;
use tempfile::SpooledTempFile;

use crate::ort::session::{Session, host_tensor};
use crate::ort::{Logger, ORT_LOGGING_LEVEL_WARNING, OrtValue, Owned, Tensor, c_text};
use crate::{lock, memory};

/// For a model that stays in memory.
const SMALL_BYTES: usize = 4 << 20;

pub struct Standby(Mutex<(SpooledTempFile, Option<Session>)>);

impl Standby {
    /// A large model waits in a file with no name, since it has all the weights and is seldom needed.
    pub fn new(onnx: &[u8]) -> Result<Self> {
        let mut file = SpooledTempFile::new(SMALL_BYTES);
        file.write_all(onnx).context("cannot write a temporary file")?;
        Ok(Self(Mutex::new((file, None))))
    }

    /// Gives the first `count` outputs.
    ///
    /// # Safety
    ///
    /// The inputs must be live.
    pub unsafe fn run(
        &self,
        inputs: &[Tensor],
        count: usize,
        logger: Logger,
    ) -> Result<Vec<Owned<OrtValue>>> {
        let (file, session) = &mut *lock(&self.0);
        let session = match session {
            Some(session) => session,
            None => {
                let message =
                    "a subgraph runs on the CPU whenever its dynamic sizes differ where they meet";
                logger.say(ORT_LOGGING_LEVEL_WARNING, format_args!("{message}"));
                let mut onnx = Vec::new();
                file.rewind().and_then(|()| file.read_to_end(&mut onnx))?;
                session.insert(Session::new(&onnx)?)
            }
        };
        let on_host = |Tensor { element, shape, bytes }: &Tensor| {
            let value = host_tensor(*element, shape)?;
            // SAFETY: the caller vouches for the one, and the other is ours.
            unsafe { memory::copy(*bytes, Tensor::of(value.as_ptr())?.bytes) }.map(|()| value)
        };
        let names: Vec<_> =
            (0..inputs.len() + count).map(|port| c_text(&value_name(port))).collect();
        session.run(&names, &inputs.iter().map(on_host).collect::<Result<Vec<_>>>()?)
    }
}
